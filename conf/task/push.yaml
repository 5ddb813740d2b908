# @package _global_
defaults:
  - base@task
  - override /robot: arm
  - _self_

sizes:
  cpu: {total_steps: 2_000_000, rollout_steps: 16}
  gpu: {total_steps: 5_000_000, rollout_steps: 8, layers: [128, 128, 64]}
robot:
  solver_limits: {mjx: [12, 8]}  # hard contacts need the solver to converge
  solver_tolerance: 1.0e-8  # the tolerance is relative to the scene's inertia, and the object is light
ppo:
  epochs: 4
  minibatches: 4
  gamma: 0.94
  gae_lambda: 0.85
  entropy: 0.001
  target_kl: 0.03
  init_std: 0.5
  ema_steps: 40_000

task:
  name: push
  body: arm
  table: true
  collisions: floor
  control_dt: 0.04
  episode_s: 6
  action_clip: 2
  actuation: {clamp: true}
  scene:
    object:  # for one of your own: task.scene.object.path=FILE
      shape: box
      size: [0.02, 0.02, 0.02]
      mass: 0.06
      friction: 0.4
      rgba: [0.85, 0.15, 0.12, 1]
      hard: true
      centred: true
  contacts:
    table: {first: robot, second: ground}
  actions:
    tool: {_target_: rlpipe.env.actions.tool_velocity, speed: 0.4, turn: 0, control_dt: "${task.control_dt}"}
  commands:
    goal: {_target_: rlpipe.tasks.push.goal_on_table, apart: 0.08}
  observations:
    actor:
      joint_pos: {_target_: rlpipe.env.observations.joint_pos}
      last_action: {_target_: rlpipe.env.observations.last_action}
      tool_pos: {_target_: rlpipe.tasks.objects.tool_pos}
      object_offset: {_target_: rlpipe.tasks.objects.object_offset, noise: 0.002}
      goal_offset: {_target_: rlpipe.tasks.objects.goal_offset, noise: 0.002}
      goal_direction: {_target_: rlpipe.tasks.push.goal_direction}
      object_yaw: {_target_: rlpipe.tasks.push.object_yaw, noise: 0.02}
    critic:
      object_velocity: {_target_: rlpipe.tasks.objects.object_velocity}
  rewards:
    behind: {_target_: rlpipe.tasks.push.behind, weight: 3.0, width: 0.03, within: 0.02}
    progress: {_target_: rlpipe.tasks.push.progress, weight: 2.0, fastest: 0.2}
    placed: {_target_: rlpipe.tasks.push.placed, weight: 4.0, width: 0.03}
    tumbling: {_target_: rlpipe.tasks.push.tumbling, weight: -0.3}
    table: {_target_: rlpipe.tasks.objects.pressing, weight: -0.5, contact: table, scale: 10}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.2}
    action_excess: {_target_: rlpipe.env.rewards.action_excess, weight: -3.0, free: 0.8}
  terminations:
    off_table: {_target_: rlpipe.tasks.objects.off_table}
  events:
    joints: {_target_: rlpipe.env.events.reset_joints, mode: reset, offset: 0.05, speed: 0}
    # Each of these is a range of factors, such as [0.8, 1.2].
    object: {_target_: rlpipe.tasks.objects.vary, mode: reset, size: null, mass: null, friction: null}
    place: {_target_: rlpipe.tasks.objects.scatter, mode: reset}
  metrics:
    success: {_target_: rlpipe.tasks.push.success, within: 0.03}
    goal_distance: {_target_: rlpipe.tasks.objects.goal_distance}
  scores: {success: maximize, goal_distance: minimize}
  tests:
    push: {_target_: rlpipe.tasks.objects.tests.push, episodes: 100}
  markers:
    goal: {_target_: rlpipe.env.observations.command, rgba: [0.1, 0.75, 0.3, 0.3], size: 0.03}
