# @package _global_
defaults:
  - base@task
  - override /robot: quadruped
  - _self_

sizes:
  cpu: {total_steps: 3_000_000, rollout_steps: 16}
  gpu: {total_steps: 8_000_000, rollout_steps: 8, layers: [128, 128, 64]}
robot:
  substeps: 8  # with longer time steps, a robot that flails can diverge
ppo:
  epochs: 3
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.9
  entropy: 0.004
  target_kl: 0.03
  init_std: 0.8
  std_lr_factor: 3
  ema_steps: 40_000
  symmetry: null
recipe:
  cases:  # at their full weights from the start, these can freeze a robot before it has rolled over
    cpu:
      schedules:
        task.rewards.spin.weight: {steps: [2.0e+5, 8.0e+5], values: [-0.15, -0.7]}
        task.rewards.energy.weight: {steps: [2.0e+5, 8.0e+5], values: [-0.003, -0.015]}
    gpu:
      schedules:
        task.rewards.spin.weight: {steps: [1.2e+6, 4.8e+6], values: [-0.15, -0.7]}
        task.rewards.energy.weight: {steps: [1.2e+6, 4.8e+6], values: [-0.003, -0.015]}

task:
  name: getup
  body: legged
  whole_body: true
  control_dt: 0.04
  episode_s: 4
  action_clip: 3
  actuation: {clamp: true}
  actions:  # rolling over takes the joints far from their default pose
    joints: {_target_: rlpipe.env.actions.joint_position, scale: 1.0}
  observations:
    actor:  # only what a real robot measures
      base_ang_vel: {_target_: rlpipe.env.observations.base_ang_vel, noise: 0.2, mirror: axial}
      projected_gravity:
        {_target_: rlpipe.env.observations.projected_gravity, noise: 0.05, mirror: vector}
      joint_pos: {_target_: rlpipe.env.observations.joint_pos, noise: 0.02, mirror: joints}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel, noise: 1.0, mirror: joints}
      last_action: {_target_: rlpipe.env.observations.last_action, mirror: joints}
    critic:
      base_lin_vel: {_target_: rlpipe.env.observations.base_lin_vel, mirror: vector}
      base_height: {_target_: rlpipe.env.observations.base_height, mirror: same}
  rewards:
    upright: {_target_: rlpipe.tasks.getup.upright, weight: 4.0}
    height: {_target_: rlpipe.tasks.getup.height, weight: 2.0}
    posture: {_target_: rlpipe.tasks.getup.posture, weight: 8.0, width: 0.3}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.3}
    effort: {_target_: rlpipe.env.rewards.effort, weight: -0.5}
    # Without these two, the robot gets up by a somersault.
    spin: {_target_: rlpipe.tasks.getup.spin, weight: -0.7, free: 3.0}
    energy: {_target_: rlpipe.env.rewards.energy, weight: -0.015}
  events:
    fall: {_target_: rlpipe.tasks.getup.fallen, mode: reset, falls: 512}
  metrics:
    success: {_target_: rlpipe.tasks.getup.success}
    stands: {_target_: rlpipe.tasks.getup.stands}
  scores: {success: maximize, stands: maximize}
  tests:
    getup: {_target_: rlpipe.tasks.getup.tests.getup, episodes: 100}
