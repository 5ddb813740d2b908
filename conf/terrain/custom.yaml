# @package _global_
defaults:
  - parts/uneven
  - _self_

terrain:
  kind: custom
  levels: 1
task:
  events:
    terrain: {scatter: 1}
