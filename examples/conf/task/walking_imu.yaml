# @package _global_
defaults: [walking, _self_]

robot:
  sensors: [base_accelerometer]
task:
  name: walking_imu
  observations:
    actor:
      base_lin_vel: null
      acceleration: {_target_: rlpipe.env.observations.sensor, name: base_accelerometer, noise: 0.5}
