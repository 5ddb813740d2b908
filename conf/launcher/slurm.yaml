defaults: [local, _self_]
kind: slurm
