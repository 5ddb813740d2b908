# @package _global_
defaults:
  - flat@terrain
  - _self_

terrain:
  kind: rough
sizes:
  cpu: {total_steps: 4_000_000}
  gpu: {total_steps: 32_000_000}

task:
  observations:
    actor:
      height_scan: {_target_: rlpipe.tasks.rough.height_scan, noise: 0.01, mirror: scan}
  terminations:
    off_map: {_target_: rlpipe.tasks.rough.off_map, time_out: true}
  events:
    terrain:
      _target_: rlpipe.tasks.rough.place
      mode: reset
      levels: [0, 1]  # the lowest and highest level in use, as shares of the top one
      promote_m: 2.0  # move up a level after an episode that ends upright this far from its start
  metrics:
    terrain_level: {_target_: rlpipe.tasks.rough.level}
