# @package _global_
# A Gymnasium environment with continuous actions, by its id in task.env. It needs the extra `gymnasium`.
defaults:
  - base@task
  - override /robot: none
  - _self_

device: cpu  # the environments step on the host, where a GPU would only wait for them
sizes:
  cpu: {num_envs: 32, rollout_steps: 64, total_steps: 1_000_000, layers: [64, 64]}
  gpu: {num_envs: 32, rollout_steps: 64, total_steps: 1_000_000, layers: [64, 64]}
network:
  activation: tanh
  init: orthogonal
ppo:  # as in CleanRL's PPO for continuous actions
  epochs: 10
  minibatches: 32
  init_std: 1
  max_grad_norm: 0.5
  gamma: 0.99
  entropy: 0
  lr: 3.0e-4
  schedule: linear
  normalize_values: true  # the rewards have no common scale

task:
  name: gymnasium
  env: ???
  make:
    _target_: rlpipe.env.adapters.gym_task.make
    kwargs: {}               # arguments of gymnasium.make
    vectorization: sync      # or async, with a process for each environment
    max_episode_steps: 1000  # for an environment that has no time limit of its own
  action_clip: 1  # -1 and 1 stand for the bounds of the action space
