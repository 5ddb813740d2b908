# @package _global_
defaults:
  - base@task
  - override /robot: arm
  - _self_

sizes:
  cpu: {total_steps: 1_000_000}
  gpu: {total_steps: 4_000_000, rollout_steps: 8, layers: [128, 128, 64]}
ppo:
  gamma: 0.9  # a reach takes under a second
  entropy: 0.0
  init_std: 0.4
eval:
  every: 50

task:
  name: reach
  body: arm
  control_dt: 0.04
  episode_s: 6
  commands:
    target: {_target_: rlpipe.tasks.reach.reachable_point, every_s: 2, spread: 0.6}
  observations:
    actor:
      joint_pos: {_target_: rlpipe.env.observations.joint_pos, noise: 0.002}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel, noise: 0.05}
      last_action: {_target_: rlpipe.env.observations.last_action}
      command: {_target_: rlpipe.env.observations.command}
      target_offset: {_target_: rlpipe.tasks.reach.target_offset}
  rewards:
    distance: {_target_: rlpipe.tasks.reach.distance, weight: -3.0}
    near: {_target_: rlpipe.tasks.reach.closeness, weight: 2.0, width: 0.08}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.3}
    pose: {_target_: rlpipe.env.rewards.pose_error, weight: -0.1}
  events:
    joints: {_target_: rlpipe.env.events.reset_joints, mode: reset, offset: 0.2, speed: 0.0}
  metrics:
    distance: {_target_: rlpipe.tasks.reach.distance}
    # The distance in the last half second before the target moves on.
    final_distance:
      _target_: rlpipe.tasks.reach.final_distance
      every_s: ${task.commands.target.every_s}
      last_s: 0.5
  scores: {final_distance: minimize, distance: minimize}
  markers:
    target: {_target_: rlpipe.env.observations.command, rgba: [0.1, 0.75, 0.3, 0.6], size: 0.03}
