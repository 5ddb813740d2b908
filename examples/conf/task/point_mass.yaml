# @package _global_
defaults: [custom, _self_]

sizes:
  cpu: {total_steps: 500_000, layers: [64, 64]}

task:
  name: point_mass
  make:
    _target_: point_mass.PointMass
    arena: 3.0
