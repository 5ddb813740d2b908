# @package _global_
# The imperfections of real actuators and sensors, for policies that will run on hardware.
task:
  actuation:
    latency: [0, 0.02]
    drop_share: 0.02
    encoder_bias: 0.02
  observations:
    actor:  # applied only to the terms that the task has
      joint_error: {delay: [0, 1]}
      joint_pos: {delay: [0, 1]}
      joint_vel: {delay: [0, 1]}
  events:
    gains: {_target_: rlpipe.env.events.randomize_gains, mode: reset, kp: [0.85, 1.15], kd: [0.7, 1.3]}
    strength: {_target_: rlpipe.env.events.motor_strength, mode: reset, range: [0.8, 1.0]}
    torque_speed: {_target_: rlpipe.env.events.torque_speed_limit, mode: step, no_load_speed: 30}
