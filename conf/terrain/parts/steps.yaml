# @package _global_
# What a terrain with edges adds to uneven.yaml, so that the policy can learn where to step.
defaults:
  - uneven
  - _self_

sizes:
  cpu: {total_steps: 12_000_000}
  gpu: {total_steps: 60_000_000}

task:
  commands:
    velocity: {uneven_scale: 0.5, uneven_ahead: 0.7}
  observations:
    actor:
      foot_scan:
        _target_: rlpipe.tasks.rough.foot_scan
        points: [[-0.1, 0], [-0.04, 0], [0, 0], [0.04, 0], [0.09, 0], [0.15, 0], [0.22, 0], [0.3, 0], [0, 0.07], [0, -0.07]]
        noise: 0.01
        mirror: feet
  rewards:
    stubbing: {_target_: rlpipe.tasks.rough.stubbing, weight: -4.0, reach: 0.035}
  events:
    terrain: {scatter: 0.5}
