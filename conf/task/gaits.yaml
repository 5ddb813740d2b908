# @package _global_
# Walking whose commands also choose the gait, the step rate and the body's height.
defaults:
  - walking
  - _self_

sizes:
  cpu: {total_steps: 8_000_000}
  gpu: {total_steps: 20_000_000}
robot:
  gait_period_1m: 0.5  # as for a pace or a bound
network:
  emphasis: {gait_phase: null, foot_phases: 2}

task:
  name: gaits
  commands:
    gait:
      _target_: rlpipe.tasks.walking.gait.GaitCommand
      every_s: 5
      staggered: true
      gaits: [trot, pace, bound]
      rate: [0.8, 1.2]  # the step rate, as a factor on 1 / robot.gait_period
      mirror: [-1, 1, 1]
    body_height:  # as a share of the standing height
      {_target_: rlpipe.tasks.walking.gait.body_height_command, every_s: 5, staggered: true,
       share: [0.8, 1.2], mirror: same}
  observations:
    actor:
      gait_phase: null
      foot_phases:
        {_target_: rlpipe.tasks.walking.gait.foot_phases, mirror: feet, gate: velocity, gate_speed: 0.15}
  rewards:
    # A trot follows the velocity best, so with walking's weights the robot trots whatever it is told.
    contact_timing: {weight: 6.0}
    foot_height: {weight: -4.0}
    height: {_target_: rlpipe.tasks.walking.gait.body_height_error, weight: -15.0}
    idle_action: null  # a robot that stands tall or low is not in its default pose
  metrics:
    height_error: {_target_: rlpipe.tasks.walking.gait.body_height_error}
  tests:
    gaits: {_target_: rlpipe.tasks.walking.skill_tests.gaits, episodes: 24}
