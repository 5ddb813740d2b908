# @package _global_
# Walking with what a real robot measures: gyro, gravity and joints, besides action, command and clock.
defaults:
  - walking
  - override /realism@default_realism: hardware
  - _self_

sizes:
  cpu: {total_steps: 4_000_000}

task:
  name: walking_blind
  withheld: [base_lin_vel, height_scan, foot_scan]
  rewards:
    braking: null  # not needed: this gait clock stops with the command, even if the robot drifts
  observations:
    actor:  # a short history reveals the speed, the latency and the terrain underfoot
      base_ang_vel: {history: 3}
      projected_gravity: {history: 3}
      joint_pos: {history: 3}
      joint_vel: {history: 3}
      last_action: {history: 3}
