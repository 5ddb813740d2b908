# @package _global_
defaults:
  - base@task
  - override /robot: wrestlers
  - _self_

sizes:
  cpu: {num_envs: 512, total_steps: 3_000_000, layers: [64, 64]}
  gpu: {num_envs: 2048, rollout_steps: 12, total_steps: 6_000_000, layers: [64, 64]}
ppo:
  gamma: 0.99
guards:
  collapse_drop: null  # the return falls whenever the opponents get better

task:
  name: sumo
  control_dt: 0.05
  episode_s: 11
  action_clip: 1
  opponent:
    kind: league          # shared, scripted, run or league
    script: {_target_: rlpipe.tasks.sumo.charge}
    run: null             # for kind=run: a run or checkpoint folder
    league_size: 8
    scripted_share: 0.5   # with kind=league, the share of environments that face the script
    promote_at: 0.7       # the win rate against the league at which a snapshot of the policy joins it
    promote_every: 20     # the fewest iterations between two promotions
    win: won              # the termination that counts as a win
  observations:
    actor:
      own: {_target_: rlpipe.tasks.sumo.own_motion}
      rival: {_target_: rlpipe.tasks.sumo.rival_motion}
  rewards:
    outcome: {_target_: rlpipe.tasks.sumo.outcome, weight: 40.0}
    ground: {_target_: rlpipe.tasks.sumo.ground_gained, weight: 0.5}
  terminations:
    won: {_target_: rlpipe.tasks.sumo.won}
    lost: {_target_: rlpipe.tasks.sumo.lost}
  events:
    start: {_target_: rlpipe.tasks.sumo.face_off, mode: reset}
  scores: {ended_won: maximize, ended_lost: minimize}
  markers:
    ring: {_target_: rlpipe.tasks.sumo.ring_disc, rgba: [1, 0.97, 0.88, 1]}
