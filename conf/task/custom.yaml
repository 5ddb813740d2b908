# @package _global_
# An environment of your own. The function is called with num_envs, and with its further keys.
defaults:
  - base@task
  - override /robot: none
  - _self_

task:
  name: custom
  make:
    _target_: ???
  action_clip: 1.0e6
