# @package _global_
# Following a commanded velocity. The recipe has the commands, observations, rewards and PPO settings.
defaults:
  - base@task
  - /recipe: fast
  - _self_
  - override /robot: quadruped

task:
  name: walking
  body: legged
  metrics:
    velocity_error: {_target_: rlpipe.tasks.walking.velocity_error}
    yaw_error: {_target_: rlpipe.tasks.walking.yaw_error}
  scores: {velocity_error: minimize, yaw_error: minimize}
  tests:
    walk: {_target_: rlpipe.tasks.walking.tests.walk, episodes: 16}
    swerve: {_target_: rlpipe.tasks.walking.tests.swerve, episodes: 32}
    stand: {_target_: rlpipe.tasks.walking.tests.stand, episodes: 8}
  markers:
    commanded: {_target_: rlpipe.tasks.walking.commanded_arrow, rgba: [0.1, 0.75, 0.3, 1]}
    actual: {_target_: rlpipe.tasks.walking.actual_arrow, rgba: [0.15, 0.45, 1, 1]}
