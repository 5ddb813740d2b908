# @package _global_
defaults:
  - parts/steps
  - _self_

terrain:
  kind: stairs
  levels: 10
  tile_m: 6.0
  rise: [0.03, 0.21]
  tread: [0.25, 0.36]
  tiles:
    - {name: flat, _target_: rlpipe.scene.terrain.tiles.flat, share: 1}
    - {name: stairs_up, _target_: rlpipe.scene.terrain.tiles.stairs, up: true, share: 2}
    - {name: stairs_down, _target_: rlpipe.scene.terrain.tiles.stairs, up: false, share: 1}
task:
  tests:
    stairs: {_target_: rlpipe.tasks.walking.terrain_tests.stairs, episodes: 32, rises: [0.17], tread: 0.3}
