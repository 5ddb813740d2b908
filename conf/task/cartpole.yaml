# @package _global_
defaults:
  - base@task
  - override /robot: cartpole
  - _self_

sizes:
  cpu: {total_steps: 800_000, layers: [64, 64]}
  gpu: {num_envs: 1024, total_steps: 2_500_000, layers: [64, 64]}
ppo:
  gamma: 0.98
eval:
  every: 20

task:
  name: cartpole
  control_dt: 0.04
  episode_s: 10
  action_clip: 1
  observations:
    actor:
      position: {_target_: rlpipe.tasks.cartpole.position}
      velocity: {_target_: rlpipe.tasks.cartpole.velocity}
  rewards:
    upright: {_target_: rlpipe.tasks.cartpole.upright, weight: 1.0}
  events:
    start: {_target_: rlpipe.tasks.cartpole.hang, mode: reset}
  metrics:
    balanced: {_target_: rlpipe.tasks.cartpole.balanced}
  scores: {balanced: maximize}
