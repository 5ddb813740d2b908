# @package _global_
defaults: [walking, _self_]

task:
  name: dribble
  scene:
    ball: {shape: sphere, size: 0.1, mass: 0.3, pos: [0.5, 0, 0.1], rgba: [1, 0.5, 0.1, 1]}
  contacts:
    kick: {first: feet, second: ball}
  observations:
    actor:
      ball: {_target_: lab.ball_offset}
  rewards:
    ball_speed: {_target_: lab.ball_speed, weight: 1.0}
  events:
    breeze: {_target_: lab.breeze, mode: interval, every_s: 2, newtons: 0.2}
  metrics:
    kick_force: {_target_: lab.kick_force}
