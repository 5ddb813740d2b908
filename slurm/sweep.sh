#!/usr/bin/env bash
# Six trials as one job array, three at a time. It returns at once; follow the trials with
#   python -m rlpipe status exp_dir=outputs/lr-sweep
exec python -m rlpipe -m task=walking ppo.lr=1e-3,3e-4 seed=0,1,2 \
    launcher=slurm launcher.parallel=3 launcher.wait=false exp_dir=outputs/lr-sweep "$@"
