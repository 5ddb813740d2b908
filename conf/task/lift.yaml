# @package _global_
defaults:
  - base@task
  - override /robot: arm_gripper
  - _self_

sizes:
  cpu: {total_steps: 2_000_000, rollout_steps: 16}
  gpu: {total_steps: 6_000_000, rollout_steps: 8, layers: [128, 128, 64]}
robot:
  cone: null  # pyramidal, or elliptic for a single hinged jaw, out of whose wedge the object would creep
  solver_limits: {mjx: [12, 8]}  # hard contacts need the solver to converge
  solver_tolerance: 1.0e-8  # the tolerance is relative to the scene's inertia, and the object is light
ppo:
  epochs: 4
  minibatches: 4
  gamma: 0.92
  gae_lambda: 0.85
  entropy: 0.003
  target_kl: 0.03
  init_std: 0.5
  ema_steps: 40_000

task:
  name: lift
  body: arm
  table: true
  grasps: object
  collisions: floor
  control_dt: 0.04
  episode_s: 4
  action_clip: 2
  actuation: {clamp: true}
  scene:
    object:  # for one of your own: task.scene.object.path=FILE
      shape: box
      size: [0.02, 0.02, 0.02]
      mass: 0.06
      friction: 1.0
      rgba: [0.85, 0.15, 0.12, 1]
      hard: true
      centred: true
  contacts:
    grip: {first: fingers, second: object}
    table: {first: fingers, second: ground}
  actions:
    tool: {_target_: rlpipe.env.actions.tool_velocity, speed: 0.5, turn: 2.0, control_dt: "${task.control_dt}"}
    gripper: {_target_: rlpipe.env.actions.gripper}
  commands:
    # In m above the table. Null is 0.05 to 0.3, or up to the top of a lower workspace.
    goal: {_target_: rlpipe.tasks.lift.goal_in_air, height: null}
  observations:
    actor:  # all relative: an actor that sees its absolute height learns to descend, but not to lift
      last_action: {_target_: rlpipe.env.observations.last_action}
      object_offset: {_target_: rlpipe.tasks.objects.object_offset, noise: 0.002}
      goal_offset: {_target_: rlpipe.tasks.objects.goal_offset, noise: 0.002}
      object_yaw: {_target_: rlpipe.tasks.lift.object_yaw, noise: 0.02}
      opening: {_target_: rlpipe.tasks.lift.opening, noise: 0.001}
    critic:
      joint_pos: {_target_: rlpipe.env.observations.joint_pos}
      tool_pos: {_target_: rlpipe.tasks.objects.tool_pos}
      grasped: {_target_: rlpipe.tasks.lift.grasped}
      object_velocity: {_target_: rlpipe.tasks.objects.object_velocity}
  rewards:
    approach: {_target_: rlpipe.tasks.lift.approach, weight: 3.0, width: 0.03}
    squareness: {_target_: rlpipe.tasks.lift.squareness, weight: 0.7}
    readiness: {_target_: rlpipe.tasks.lift.readiness, weight: 1.5}
    grasp: {_target_: rlpipe.tasks.lift.grasped, weight: 1.0}
    progress: {_target_: rlpipe.tasks.lift.progress, weight: 2.5, fastest: 0.25}
    carry: {_target_: rlpipe.tasks.lift.carry, weight: 8.0, width: 0.04}
    twisting: {_target_: rlpipe.tasks.lift.twisting, weight: -0.4}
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
    success: {_target_: rlpipe.tasks.lift.success, within: 0.025}
    grasped: {_target_: rlpipe.tasks.lift.grasped}
    goal_distance: {_target_: rlpipe.tasks.objects.goal_distance}
  scores: {success: maximize, grasped: maximize, goal_distance: minimize}
  tests:
    lift: {_target_: rlpipe.tasks.objects.tests.lift, episodes: 100}
  markers:
    goal: {_target_: rlpipe.env.observations.command, rgba: [0.1, 0.75, 0.3, 0.3], size: 0.025}
