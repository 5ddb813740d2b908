# @package _global_
# An environment of MuJoCo Playground, by its name in task.env. It needs the extra `playground`.
defaults:
  - base@task
  - override /robot: none
  - override /physics: mjx
  - _self_

sizes:
  cpu: {num_envs: 512, total_steps: 5_000_000, layers: [64, 64]}
  gpu: {num_envs: 2048, total_steps: 20_000_000, layers: [64, 64]}
ppo:
  gamma: 0.99
  entropy: 0.0

task:
  name: playground
  env: ???
  make:
    _target_: rlpipe.env.playground.make
    overrides: {}  # of the environment's own config
  action_clip: 1
