# @package _global_
defaults:
  - base@task
  - override /robot: quadruped
  - _self_

task:
  name: hop
  body: legged
  episode_s: 5
  observations:
    actor:
      gravity: {_target_: rlpipe.env.observations.projected_gravity}
      velocity: {_target_: rlpipe.env.observations.base_lin_vel}
      joint_pos: {_target_: rlpipe.env.observations.joint_pos}
      joint_vel: {_target_: rlpipe.env.observations.joint_vel}
  rewards:
    airborne: {_target_: lab.airborne, weight: 2.0}
    alive: {_target_: rlpipe.env.rewards.alive, weight: 1.0}
    tilt: {_target_: rlpipe.tasks.walking.tilt, weight: -2.0}
  terminations:
    tipped: {_target_: rlpipe.tasks.walking.tipped, angle: 0.7}
  metrics:
    airborne: {_target_: lab.airborne}
