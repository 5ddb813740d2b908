# @package _global_
# Walking with a depth camera and a real robot's other sensors. Distil it from task=walking.
defaults:
  - walking_blind
  - override /network: gru  # the hind feet tread where the camera looked a second ago
  - _self_

recipe:
  cases:  # stated as cases, so that a terrain's own sizes do not replace them
    cpu: {sizes.cpu.total_steps: 7_000_000, sizes.cpu.rollout_steps: 40}
    gpu: {sizes.gpu.total_steps: 20_000_000, sizes.gpu.rollout_steps: 40, sizes.gpu.num_envs: 1024}
    # A student falls more often than its teacher, so the curriculum would keep it from high steps. So
    # `stumble` is off, and the low levels are later dropped. PPO's loss teaches it to free a hind foot.
    distill: {task.events.stumble: null}
    distill+cpu:
      schedules:
        task.events.terrain.levels: {steps: [2.0e+6, 3.0e+6], values: [[0, 1], [0.35, 1]]}
        algorithm.surrogate: {steps: [3.0e+6, 4.0e+6], values: [0, 0.1]}
        algorithm.lr: {steps: [3.0e+6, 4.0e+6, 7.0e+6], values: [1.0e-3, 5.0e-4, 1.0e-4]}
    distill+gpu:
      schedules:
        task.events.terrain.levels: {steps: [6.0e+6, 9.0e+6], values: [[0, 1], [0.35, 1]]}
        algorithm.surrogate: {steps: [9.0e+6, 1.2e+7], values: [0, 0.1]}
        algorithm.lr: {steps: [9.0e+6, 1.2e+7, 2.0e+7], values: [1.0e-3, 5.0e-4, 1.0e-4]}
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
