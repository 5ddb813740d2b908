# @package _global_
# An environment of MuJoCo Playground, by its name in task.env. It needs the extra `playground`.
defaults:
  - base@task
  - override /robot: none
  - override /physics: mjx
  - _self_

sizes:
  # Episodes are long, so many environments with short rollouts cover more initial states.
  cpu: {num_envs: 2048, rollout_steps: 8, total_steps: 5_000_000, layers: [64, 64, 64]}
  gpu: {num_envs: 2048, rollout_steps: 8, total_steps: 20_000_000, layers: [64, 64, 64]}
ppo:
  gamma: 0.99
  lr: 2.0e-3
  schedule: linear
  min_std: 0.1  # with less noise, a solved task yields no samples of recovery

task:
  name: playground
  env: ???
  make:
    _target_: rlpipe.env.playground.make
    overrides: {}  # overrides of the environment's own config
    randomize: true  # use Playground's domain randomiser, if the environment has one
  action_clip: 1
