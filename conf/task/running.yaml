# @package _global_
# Following commands of up to 2.7 m/s, with motors that lose their torque at speed.
defaults:
  - walking
  - _self_

sizes:
  cpu: {total_steps: 8_000_000}
  gpu: {total_steps: 20_000_000}
robot:
  gait_period_1m: 0.46  # at walking's step rate, a stride would be longer than the legs allow
schedules:
  task.commands.velocity.vx: {steps: [5.0e+5, 3.0e+6], values: [[-1, 1], [-1, 2.7]]}

task:
  name: running
  commands:
    velocity: {every_s: 4}  # time to reach the top speed
  events:
    torque_speed: {_target_: rlpipe.env.events.torque_speed_limit, mode: step, no_load_speed: 30}
  tests:
    swerve: null
    sprint: {_target_: rlpipe.tasks.walking.skill_tests.sprint, episodes: 32, speed: 2.5}
