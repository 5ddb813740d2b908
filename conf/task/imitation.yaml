# @package _global_
defaults:
  - base@task
  - override /robot: g1
  - _self_

sizes:
  cpu: {total_steps: 3_750_000, rollout_steps: 24, layers: [256, 128]}
  gpu: {total_steps: 25_000_000, rollout_steps: 16}
robot:
  biped_full_torque_at: 0.6  # the recipe was tuned with servos this soft
ppo:
  epochs: 4
  minibatches: 4
  gamma: 0.97
  gae_lambda: 0.9
  entropy: 0.0005
  target_kl: 0.05  # the KL is a sum over the joints, and a humanoid has many
  init_std: 0.5
  std_lr_factor: 2
  ema_steps: 120_000
recipe:
  cases:
    no_legs:  # an arm's base does not move
      task.observations.actor:
        {ahead: null, base_lin_vel: null, base_ang_vel: null, projected_gravity: null,
         position_error: null, orientation_error: null}
      task.observations.critic: {foot_error: null}
      task.rewards:
        {feet: null, position: null, orientation: null, velocity: null, turning: null, foot_slip: null}
    cpu:  # late in training, large updates would occasionally undo a learnt motion
      schedules:
        ppo.gamma: {steps: [2.5e+6, 2.5e+6], values: [0.97, 0.985]}
        ppo.gae_lambda: {steps: [2.5e+6, 2.5e+6], values: [0.9, 0.95]}
        ppo.target_kl: {steps: [2.5e+6, 2.5e+6, 7.0e+6, 1.3e+7], values: [0.05, 0.025, 0.025, 0.008]}
    gpu:
      schedules:
        ppo.gamma: {steps: [2.6e+7, 2.6e+7], values: [0.97, 0.985]}
        ppo.gae_lambda: {steps: [2.6e+7, 2.6e+7], values: [0.9, 0.95]}
        ppo.target_kl: {steps: [2.6e+7, 2.6e+7], values: [0.05, 0.025]}

task:
  name: imitation
  body: legged
  whole_body: true
  episode_s: 10  # in training; an evaluation lasts as long as the clip
  actuation: {clamp: true}
  actions:
    joints: {_target_: rlpipe.tasks.imitation.clip_offset, limbs: 0.8, others: 0.3, control_dt: "${task.control_dt}"}
  commands:
    clip:
      _target_: rlpipe.env.playback.ClipCommand
      from_start: 0.05
      adaptive: 0.5
      lead_s: 1.5
      memory_steps: 500
      joint_offset: 0.02
      speed: 0.1
      switches: 0.1
  observations:
    actor:
      command: {_target_: rlpipe.env.observations.command}
      ahead: {_target_: rlpipe.tasks.imitation.ahead, seconds: [0, 0.16, 0.4]}
      joint_error: {_target_: rlpipe.tasks.imitation.joint_error, noise: 0.01}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel, noise: 0.5}
      base_lin_vel: {_target_: rlpipe.tasks.imitation.base_lin_vel, noise: 0.05}
      base_ang_vel: {_target_: rlpipe.tasks.imitation.base_ang_vel, noise: 0.1}
      projected_gravity: {_target_: rlpipe.tasks.imitation.projected_gravity, noise: 0.02}
      position_error: {_target_: rlpipe.tasks.imitation.position_error, noise: 0.01}
      orientation_error: {_target_: rlpipe.tasks.imitation.orientation_error, noise: 0.02}
      last_action: {_target_: rlpipe.env.observations.last_action}
    critic:
      foot_error: {_target_: rlpipe.tasks.imitation.foot_error}
  rewards:
    bodies: {_target_: rlpipe.tasks.imitation.track_bodies, weight: 3.0, width: 0.05}
    joints: {_target_: rlpipe.tasks.imitation.track_joints, weight: 1.0, width: 0.15}
    feet: {_target_: rlpipe.tasks.imitation.track_feet, weight: 1.0, width: 0.03}
    position: {_target_: rlpipe.tasks.imitation.track_position, weight: 1.0, width: 0.4}
    orientation: {_target_: rlpipe.tasks.imitation.track_orientation, weight: 2.0, width: 0.3}
    velocity: {_target_: rlpipe.tasks.imitation.track_velocity, weight: 2.5, width: 0.4}
    turning: {_target_: rlpipe.tasks.imitation.track_turning, weight: 0.5, width: 1.5}
    foot_slip: {_target_: rlpipe.tasks.imitation.foot_slip, weight: -0.5}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.3}
  terminations:
    astray: {_target_: rlpipe.tasks.imitation.astray, height: 0.33, angle: 0.8, bodies: 0.3}
    clip_ended: {_target_: rlpipe.env.playback.ended, time_out: true}
  metrics:
    success: {_target_: rlpipe.tasks.imitation.success}
    body_error: {_target_: rlpipe.tasks.imitation.body_error}
  scores: {success: maximize, body_error: minimize}
  tests:
    imitate: {_target_: rlpipe.tasks.imitation.tests.imitate, episodes: 32}
  markers:
    clip: {_target_: rlpipe.tasks.imitation.ghost, rgba: [0.2, 0.75, 0.45, 0.55]}

network:  # balance depends on these few of about 200 inputs
  emphasis: {base_lin_vel: 3, base_ang_vel: 2, projected_gravity: 2, orientation_error: 3, position_error: 2}
