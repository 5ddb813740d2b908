# @package _global_
# Walking on command, while the tool of an arm on the robot's back follows a target.
defaults:
  - walking
  - _self_

sizes:
  cpu: {total_steps: 6_000_000}
  gpu: {total_steps: 20_000_000}

task:
  name: walking_arm
  whole_body: true
  scene:
    arm:  # for one of your own: task.scene.arm.path=FILE
      {builtin: small_arm, path: null, attach_to: base, pos: [0.05, 0, 0.055]}
  commands:
    tool: {_target_: rlpipe.tasks.walking.arm.tool_command, every_s: 4, spread: 0.6, mirror: vector}
  observations:
    actor:
      tool_offset: {_target_: rlpipe.tasks.walking.arm.tool_offset, noise: 0.005, mirror: vector}
  rewards:
    tool: {_target_: rlpipe.tasks.walking.arm.track_tool, weight: 2.0, width: 0.08}
    tool_error: {_target_: rlpipe.tasks.walking.arm.tool_error, weight: -5.0}
  metrics:
    tool_error: {_target_: rlpipe.tasks.walking.arm.tool_error}
  scores: {velocity_error: minimize, yaw_error: minimize, tool_error: minimize}
  tests:
    carry: {_target_: rlpipe.tasks.walking.skill_tests.carry, episodes: 16}
  markers:
    tool: {_target_: rlpipe.tasks.walking.arm.tool_target, rgba: [0.1, 0.75, 0.3, 0.6], size: 0.025}
