# @package _global_
# Lifting from a depth camera on the wrist and the arm's joints. Distil it from task=lift.
defaults:
  - lift
  - override /network: gru  # the fingers hide the object, and the camera loses it at times
  - _self_

sizes:
  cpu: {total_steps: 2_000_000}
  gpu: {total_steps: 8_000_000, num_envs: 1024, rollout_steps: 16}
ppo:
  minibatches: 8
recipe:
  cases:  # The teacher acts on what the student cannot always see, so PPO's loss is phased in.
    distill+cpu:
      schedules:
        algorithm.surrogate: {steps: [5.0e+5, 1.0e+6], values: [0, 0.3]}
        algorithm.lr: {steps: [5.0e+5, 1.0e+6, 2.0e+6], values: [1.0e-3, 4.0e-4, 1.0e-4]}
    distill+gpu:
      schedules:
        algorithm.surrogate: {steps: [2.0e+6, 4.0e+6], values: [0, 0.3]}
        algorithm.lr: {steps: [2.0e+6, 4.0e+6, 8.0e+6], values: [1.0e-3, 4.0e-4, 1.0e-4]}

task:
  name: lift_depth
  withheld: [object_offset, goal_offset, object_yaw]
  cameras:
    depth:
      mount: tool
      pos: [-0.12, 0, 0.07]
      rpy_deg: [0, 15, 0]
      fov_deg: 87
      resolution: [24, 24]
      rate_hz: 8.333
      range_m: [0.05, 0.45]
      latency: [0, 0.04]
      noise: 0.005
      holes: 0.01
      mount_error_m: 0.002
      mount_error_deg: 0.5
  observations:
    actor:  # the tool's pose follows from the joints
      tool_position: {_target_: rlpipe.tasks.objects.tool_pos, noise: 0.001}
      tool_axes: {_target_: rlpipe.tasks.objects.tool_axes, noise: 0.01}
      goal_from_tool: {_target_: rlpipe.tasks.objects.goal_from_tool, noise: 0.001}
      depth: {_target_: rlpipe.env.observations.depth, camera: depth}
