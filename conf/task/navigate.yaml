# @package _global_
# Reaching a goal among pillars, by commanding the frozen walking policy that task.policy names.
defaults:
  - base@task
  - override /robot: quadruped
  - _self_

sizes:
  cpu: {num_envs: 128, rollout_steps: 16, total_steps: 600_000}
  gpu: {num_envs: 1024, rollout_steps: 8, total_steps: 3_000_000, layers: [128, 128, 64]}
robot:
  substeps: 20  # the walking policy's time step
ppo:
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.9
  entropy: 0.002
  init_std: 0.5
  target_kl: 0.02

task:
  name: navigate
  body: legged
  control_dt: 0.1
  action_clip: 1
  scene:
    pillar_1: &pillar
      {shape: capsule, size: [0.25, 0.3], pos: [2, 0, 0.2], motion: mocap, collides: true, rgba: [0.55, 0.6, 0.7, 1]}
    pillar_2: {<<: *pillar, pos: [2, 1.4, 0.2]}
    pillar_3: {<<: *pillar, pos: [3.2, -1.2, 0.2]}
    pillar_4: {<<: *pillar, pos: [3.6, 0.7, 0.2]}
    pillar_5: {<<: *pillar, pos: [4.6, -0.5, 0.2]}
    pillar_6: {<<: *pillar, pos: [5.2, 1.3, 0.2]}
  actions:
    walk: {_target_: rlpipe.tasks.skills.trained_policy}
  commands:
    goal: {_target_: rlpipe.tasks.navigate.goal_command, distance: [3, 6], bearing: [-0.2, 0.2]}
  observations:
    actor:
      base_lin_vel: {_target_: rlpipe.env.observations.base_lin_vel, noise: 0.1}
      base_ang_vel: {_target_: rlpipe.env.observations.base_ang_vel, noise: 0.2}
      last_action: {_target_: rlpipe.env.observations.last_action}
      goal_offset: {_target_: rlpipe.tasks.navigate.goal_offset, noise: 0.05}
      pillar_scan: {_target_: rlpipe.tasks.navigate.pillar_scan, rays: 24, reach: 1.5, noise: 0.03}
  rewards:
    progress: {_target_: rlpipe.tasks.navigate.progress, weight: 2.0}
    at_goal: {_target_: rlpipe.tasks.navigate.at_goal, weight: 2.0, radius: "${task.tests.goal.radius}"}
    crowding: {_target_: rlpipe.tasks.navigate.crowding, weight: -8.0, room: 0.5}
    action_rate: {_target_: rlpipe.env.rewards.action_rate, weight: -0.5}
    fall: {_target_: rlpipe.env.rewards.fall, weight: -5.0}
  terminations:
    tipped: {_target_: rlpipe.tasks.walking.tipped, angle: 1.0}
  episode_s: 12
  events:
    base: {_target_: rlpipe.env.events.reset_base, mode: reset, speed: 0.1}
    pillars:
      {_target_: rlpipe.tasks.navigate.scatter_pillars, mode: reset, ahead: [1, 6], aside: [-1.5, 1.5]}
  metrics:
    goal_distance: {_target_: rlpipe.tasks.navigate.goal_distance}
    success: {_target_: rlpipe.tasks.navigate.success, radius: "${task.tests.goal.radius}"}
  scores: {success: maximize, goal_distance: minimize}
  tests:
    goal: {_target_: rlpipe.tasks.navigate.tests.reach_goal, episodes: 64, radius: 0.3}
  markers:
    goal:
      {_target_: rlpipe.tasks.navigate.goal_disc, radius: "${task.tests.goal.radius}", rgba: [0.1, 0.75, 0.3, 0.6]}
