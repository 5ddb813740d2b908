# @package _global_
# legged_gym's task with rsl_rl's PPO. docs/recipes.md lists where it differs from them.
recipe:
  name: standard
  cases:  # stated as cases, so that the sizes of a blind task or a terrain do not replace them
    cpu: {sizes.cpu.total_steps: 40_000_000}
    gpu: {sizes.gpu.total_steps: 150_000_000}
    biped: {task.rewards.torques.weight: -1.0e-5}  # legged_gym's weight for larger robots

sizes:
  cpu: {num_envs: 1024, rollout_steps: 24, layers: [128, 64, 32]}
  gpu: {num_envs: 4096, rollout_steps: 24, layers: [512, 256, 128]}
network:
  activation: elu
  init: torch
  critic_group: actor
  emphasis: {base_lin_vel: 2, base_ang_vel: 0.25, command: 2, joint_vel: 0.05}
ppo:
  epochs: 5
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_clip: 0.2
  entropy: 0.01
  value_weight: 1.0
  max_grad_norm: 1.0
  grad_clip: joint
  lr: 1.0e-3
  schedule: adaptive
  target_kl: 0.01
  max_lr: 1.0e-2
  init_std: 1.0
  normalize_obs: false

task:
  action_clip: 100
  min_reward: 0  # without this, a robot learns to fall at once
  contacts:
    base: {first: robot_base, second: ground}
    links: {first: robot_links, second: ground}
  commands:
    velocity:
      _target_: rlpipe.tasks.walking.HeadingCommand
      every_s: 10
      mirror: planar
      vx: [-1.0, 1.0]
      vy: [-1.0, 1.0]
      yaw: [-1.0, 1.0]
      gain: 0.5
      standing: 0.03
  observations:
    actor:
      base_lin_vel: {_target_: rlpipe.env.observations.base_lin_vel, noise: 0.1, mirror: vector}
      base_ang_vel: {_target_: rlpipe.env.observations.base_ang_vel, noise: 0.2, mirror: axial}
      projected_gravity:
        {_target_: rlpipe.env.observations.projected_gravity, noise: 0.05, mirror: vector}
      command: {_target_: rlpipe.env.observations.command, mirror: commands}
      joint_pos: {_target_: rlpipe.env.observations.joint_pos, noise: 0.01, mirror: joints}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel, noise: 1.5, mirror: joints}
      last_action: {_target_: rlpipe.env.observations.last_action, mirror: joints}
  rewards:
    tracking_lin_vel: {_target_: rlpipe.tasks.walking.standard.tracking_lin_vel, weight: 1.0, sigma: 0.25}
    tracking_ang_vel: {_target_: rlpipe.tasks.walking.standard.tracking_ang_vel, weight: 0.5, sigma: 0.25}
    lin_vel_z: {_target_: rlpipe.tasks.walking.bounce, weight: -2.0}
    ang_vel_xy: {_target_: rlpipe.tasks.walking.wobble, weight: -0.05}
    torques: {_target_: rlpipe.tasks.walking.standard.torques, weight: -2.0e-4}
    dof_acc: {_target_: rlpipe.tasks.walking.standard.dof_acc, weight: -2.5e-7}
    action_rate: {_target_: rlpipe.tasks.walking.standard.action_rate, weight: -0.01}
    collision: {_target_: rlpipe.env.rewards.unwanted_contacts, weight: -1.0, contact: links}
    feet_air_time: {_target_: rlpipe.tasks.walking.air_time, weight: 1.0, shortest: 0.5, longest: 20}
  terminations:
    base_contact: {_target_: rlpipe.tasks.walking.standard.touches, contact: base}
    tipped: {_target_: rlpipe.tasks.walking.tipped, angle: 1.5}  # the robot is on its back, or on its arms
  events:
    base: {_target_: rlpipe.env.events.reset_base, mode: reset, speed: 0.5}
    joints: {_target_: rlpipe.env.events.reset_joints, mode: reset, offset: 0.3, speed: 0}
    push: {_target_: rlpipe.env.events.push, mode: interval, every_s: 15, speed: 1.0}
    friction:
      _target_: rlpipe.env.events.randomize
      mode: startup
      field: geom_friction
      names: feet
      columns: [0]
      operation: set
      range: [0.5, 1.25]
      shared: true
    swings: {_target_: rlpipe.tasks.walking.time_swings, mode: step}
    speeds: {_target_: rlpipe.tasks.walking.standard.remember_joint_vel, mode: step}
