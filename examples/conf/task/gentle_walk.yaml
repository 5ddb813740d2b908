# @package _global_
# Walking with the further terms that are usual for hardware, and commands that steer to a heading.
defaults: [walking, _self_]

task:
  name: gentle_walk
  commands:
    velocity: {_target_: rlpipe.tasks.walking.HeadingCommand, gain: 1.0}
  contacts:
    soles: {first: feet}
    thighs: {first: [.*_thigh], second: ground}
  events:
    swings: {_target_: rlpipe.tasks.walking.time_swings, mode: step}
  rewards:
    air_time: {_target_: rlpipe.tasks.walking.air_time, weight: 10.0, shortest: 0.1}
    thighs: {_target_: rlpipe.env.rewards.unwanted_contacts, weight: -1.0, contact: thighs}
    impacts: {_target_: rlpipe.env.rewards.contact_force, weight: -0.5, contact: soles, free: 1.0}
    torque: {_target_: rlpipe.env.rewards.torque, weight: -1.0e-3}
    energy: {_target_: rlpipe.env.rewards.energy, weight: -0.01}
    acceleration: {_target_: rlpipe.env.rewards.joint_acceleration, weight: -1.0e-6}
