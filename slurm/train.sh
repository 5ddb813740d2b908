#!/usr/bin/env bash
# One run that outlasts time limits and preemption. Run this on the login node, as often as you
# like: it submits at most one job. Arguments are further overrides, such as
#   slurm/train.sh launcher.partition=gpu launcher.gpus=1 'launcher.setup=[module load cuda]'
exec python -m rlpipe task=walking launcher=slurm launcher.timeout_min=60 \
    exp_dir=outputs/walking-on-slurm "$@"
