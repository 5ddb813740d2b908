# @package _global_
# Walking with a depth camera and a real robot's other sensors. Distil it from task=walking.
defaults:
  - walking_blind
  - override /network: gru  # the hind feet tread where the camera looked a second ago
  - _self_

recipe:
  cases:  # as cases, these also hold on a terrain
    cpu: {sizes.cpu.total_steps: 5_000_000, sizes.cpu.rollout_steps: 40}
    gpu: {sizes.gpu.total_steps: 20_000_000, sizes.gpu.rollout_steps: 40, sizes.gpu.num_envs: 1024}
ppo:
  minibatches: 8

task:
  name: walking_depth
  cameras:
    depth:
      mount: front
      pos: [0.01, 0, 0.03]
      rpy_deg: [0, 55, 0]
      fov_deg: 87
      resolution: [24, 16]
      rate_hz: 10
      range_m: [0.1, 1.2]
      latency: [0, 0.06]
      noise: 0.01
      holes: 0.02
      mount_error_m: 0.01
      mount_error_deg: 2
  observations:
    actor:
      depth: {_target_: rlpipe.env.observations.depth, camera: depth}
