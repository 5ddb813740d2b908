# @package _global_
# An environment of MuJoCo Playground, by its name in task.env. It needs the extra `playground`.
defaults:
  - base@task
  - override /robot: none
  - override /physics: mjx
  - _self_

sizes:
  # Episodes are long, so many worlds with short rollouts see more different starts.
  cpu: {num_envs: 2048, rollout_steps: 8, total_steps: 5_000_000, layers: [64, 64, 64]}
  gpu: {num_envs: 2048, rollout_steps: 8, total_steps: 20_000_000, layers: [64, 64, 64]}
ppo:
  gamma: 0.99
  lr: 2.0e-3
  schedule: linear
  normalize_steps: 100_000  # later, joints that spin without end would swamp the usual angles
  min_std: 0.1  # with less, a solved task yields no samples of how to recover

task:
  name: playground
  env: ???
  make:
    _target_: rlpipe.env.playground.make
    overrides: {}  # of the environment's own config
    randomize: true  # the model of each world, where Playground has a domain randomiser
  action_clip: 1
