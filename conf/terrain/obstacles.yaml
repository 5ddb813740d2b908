# @package _global_
defaults:
  - parts/steps
  - _self_

terrain:
  kind: obstacles
  tile_m: 6.0
  max_step: 0.18
  tiles:
    - {name: flat, _target_: rlpipe.scene.terrain.tiles.flat}
    - {name: boxes, _target_: rlpipe.scene.terrain.tiles.boxes}
    - {name: gaps, _target_: rlpipe.scene.terrain.tiles.gaps, width: 0.25}
    - {name: stepping_stones, _target_: rlpipe.scene.terrain.tiles.stepping_stones, width: 0.15}
