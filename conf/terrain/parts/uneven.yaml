# @package _global_
# What every terrain adds to a task.
defaults:
  - /terrain/flat@terrain
  - _self_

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
    way: {_target_: rlpipe.tasks.rough.measure_way, mode: step}
    terrain:
      _target_: rlpipe.tasks.rough.place
      mode: reset
      levels: [0, 1]  # the lowest and highest level in use, as shares of the top one
      promote_m: 2.0  # move up a level after an episode that ends upright this far from its start
      least_way: 0.5  # move down after a fall, or with less than this share of the commanded distance
      scatter: 0      # the share of starts that are anywhere on a tile, and not in its middle
  metrics:
    terrain_level: {_target_: rlpipe.tasks.rough.level}
  tests:
    terrain: {_target_: rlpipe.tasks.walking.terrain_tests.cross, episodes: 144}
