kind: grid           # -m runs every combination
# The rest is for search=optuna.
trials: 40
metric: auto         # any key of metrics.jsonl; auto is eval/return, or task.scores if rewards differ
direction: auto      # maximize or minimize; auto is that in task.scores, or else maximize
seeds: 1             # a trial is the mean of this many runs; the first decides on pruning
checks: 10           # a trial is scored, and may be pruned, this many times at equal intervals
sampler: tpe         # tpe, random, or the dotted name of an Optuna sampler's class
sampler_args: {}
pruner: halving      # halving, hyperband, median, none, or the dotted name of a pruner's class
pruner_args: {}
seed: 0              # the sampler's seed
