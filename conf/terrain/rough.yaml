# @package _global_
defaults:
  - parts/uneven
  - _self_

terrain:
  kind: rough
  tiles:
    - {name: hill, _target_: rlpipe.scene.terrain.tiles.slope, up: false}
    - {name: bumps, _target_: rlpipe.scene.terrain.tiles.bumps}
    - {name: stairs_up, _target_: rlpipe.scene.terrain.tiles.stairs, up: true}
    - {name: blocks, _target_: rlpipe.scene.terrain.tiles.boxes}
    - {name: hollow, _target_: rlpipe.scene.terrain.tiles.slope, up: true}
    - {name: stairs_down, _target_: rlpipe.scene.terrain.tiles.stairs, up: false}
