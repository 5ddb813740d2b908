# @package _global_
debug:
  num_envs: 16
  iterations: 2
eval:
  episodes: 2
render:
  seconds: 0.5
