# @package _global_
# A good gait in few steps. docs/recipes.md measures the effect of each part.
defaults:
  - _self_
  - fast/multiped@recipe.cases.multiped
  - fast/biped@recipe.cases.biped
  - fast/wheels@recipe.cases.wheels
  - fast/no_imitation@recipe.cases.warm_start
  - fast/no_imitation@recipe.cases.other_algorithm
  - fast/no_imitation@recipe.cases.own_actions

recipe:
  name: fast
sizes:
  cpu: {total_steps: 2_900_000, rollout_steps: 12}
  # On a GPU, time depends on the number of sequential steps, not on num_envs, so rollouts are short.
  gpu: {rollout_steps: 8, total_steps: 8_000_000, layers: [128, 128, 64]}
network:  # the gait depends on the command and the clock, which are only 5 of about 50 inputs
  emphasis: {command: 3, gait_phase: 3}
ppo:
  epochs: 3
  minibatches: 4
  gamma: 0.96
  gae_lambda: 0.85
  entropy: 0.0005
  target_kl: 0.04
  init_std: 0.5
  ema_steps: 300_000
  symmetry: null  # on, where robot, scenery, network and terms allow it
  equivariant: null  # likewise
  losses:  # early in training, the policy also imitates a scripted gait
    imitation: {_target_: rlpipe.learn.ppo.loss.imitation_loss, group: scripted_gait, weight: 1.5}
schedules:
  ppo.losses.imitation.weight: {steps: [0, 2.0e+5, 4.5e+5], values: [1.5, 0.4, 0]}

task:
  actuation: {clamp: true}
  commands:
    velocity:
      _target_: rlpipe.tasks.walking.velocity_command
      every_s: 2.5  # robots fall after a sharp change of command, unless they train on many
      staggered: true  # otherwise all changes would come at the same phase of the gait
      mirror: planar
      vx: [-1.0, 1.0]
      vy: [-0.5, 0.5]
      yaw: [-1.0, 1.0]
      standing: 0.19  # the share of commands that are zero
      corners: 0.4    # the share of commands that are at a corner of the ranges
      swerves: 0.67   # the share of corners that are followed by another corner
      stops: 0.27     # the share of corners that are followed by zero
      reversals: 0.56  # the share of swerves that go to the opposite corner
  observations:
    actor:
      base_lin_vel: {_target_: rlpipe.env.observations.base_lin_vel, noise: 0.1, mirror: vector}
      base_ang_vel: {_target_: rlpipe.env.observations.base_ang_vel, noise: 0.2, mirror: axial}
      projected_gravity:
        {_target_: rlpipe.env.observations.projected_gravity, noise: 0.05, mirror: vector}
      joint_pos: {_target_: rlpipe.env.observations.joint_pos, noise: 0.02, mirror: joints}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel, noise: 1.5, mirror: joints}
      last_action: {_target_: rlpipe.env.observations.last_action, mirror: joints}
      command: {_target_: rlpipe.env.observations.command, mirror: commands}
      gait_phase:  # without its clock, a robot that brakes would not step, and so tip over
        {_target_: rlpipe.tasks.walking.gait_phase, mirror: gait, gate: velocity, gate_speed: 0.15}
    critic:
      base_height: {_target_: rlpipe.env.observations.base_height, mirror: same}
    scripted_gait:  # only the imitation loss reads it
      action: {_target_: rlpipe.tasks.scripted_gait.scripted_action, mirror: joints}
  rewards:
    velocity: {_target_: rlpipe.tasks.walking.track_velocity, weight: 4.0, width: 0.4}
    yaw_rate: {_target_: rlpipe.tasks.walking.track_yaw_rate, weight: 2.0, width: 0.5}
    # Far from the command the two rewards above are nearly flat, so these two supply a gradient.
    velocity_error: {_target_: rlpipe.tasks.walking.velocity_error, weight: -2.0}
    yaw_error: {_target_: rlpipe.tasks.walking.yaw_error, weight: -0.5}
    # These two make the gait: without a clock to follow, robots learn to shuffle.
    contact_timing: {_target_: rlpipe.tasks.walking.contact_timing, weight: 1.5, rests: true}
    foot_height: {_target_: rlpipe.tasks.walking.foot_height_error, weight: -2.0, rests: true}
    # These two reward foot placement, which is slow to learn from the velocity rewards alone.
    stride: {_target_: rlpipe.tasks.footfalls.stride_error, weight: -2.0, fades_below: 0.4}
    foot_heading: {_target_: rlpipe.tasks.footfalls.foot_heading_error, weight: -2.0}
    foot_slip: {_target_: rlpipe.tasks.walking.foot_slip, weight: -1.5}
    scuffing: {_target_: rlpipe.tasks.walking.scuffing, weight: -3.0, below: 0.25, width: 0.4}
    stand_still: {_target_: rlpipe.tasks.walking.stand_still, weight: -3.0}
    idle_action: {_target_: rlpipe.tasks.walking.idle_action, weight: -3.0}
    braking: {_target_: rlpipe.tasks.walking.braking, weight: -3.0}
    tilt: {_target_: rlpipe.tasks.walking.tilt, weight: -25.0}
    height: {_target_: rlpipe.tasks.walking.height_error, weight: -10.0}
    bounce: {_target_: rlpipe.tasks.walking.bounce, weight: -0.5}
    leap: {_target_: rlpipe.tasks.walking.leap, weight: -5.0}
    wobble: {_target_: rlpipe.tasks.walking.wobble, weight: -0.03}
    pose: {_target_: rlpipe.env.rewards.pose_error, weight: -1.5}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.2}
    effort: {_target_: rlpipe.env.rewards.effort, weight: -0.5}
    joint_limits: {_target_: rlpipe.env.rewards.joint_limits, weight: -10.0}
    fall: {_target_: rlpipe.env.rewards.fall, weight: -8.0}
    # Keeps the sum positive, so that falling is never a way out of the penalties.
    alive: {_target_: rlpipe.env.rewards.alive, weight: 5.0}
  terminations:
    tipped: {_target_: rlpipe.tasks.walking.tipped, angle: 1.0}
    collapsed: {_target_: rlpipe.tasks.walking.collapsed, share: 0.5}
  events:
    base: {_target_: rlpipe.env.events.reset_base, mode: reset, speed: 0.3}
    joints: {_target_: rlpipe.env.events.reset_joints, mode: reset, offset: 0.1, speed: 0.5}
    push: {_target_: rlpipe.env.events.push, mode: interval, every_s: 6, speed: 0.5}
    stumble:
      {_target_: rlpipe.tasks.walking.stumble, mode: interval, every_s: 4, speed: 1.0, spin: 2.0}
    friction:
      _target_: rlpipe.env.events.randomize
      mode: startup
      field: geom_friction
      names: feet
      columns: [0]
      operation: set
      range: [0.4, 1.2]
      shared: true
    link_mass:
      _target_: rlpipe.env.events.randomize
      mode: startup
      field: body_mass
      names: robot
      range: [0.9, 1.1]
    payload: {_target_: rlpipe.env.events.payload, mode: startup, share: [-0.08, 0.08]}
    centre_of_mass:
      _target_: rlpipe.env.events.randomize
      mode: startup
      field: body_ipos
      names: base
      operation: add
      range: [-0.03, 0.03]
