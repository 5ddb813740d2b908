# @package _global_
# Imitation without state estimation: the actor knows neither where its base is nor how fast it moves.
defaults: [imitation, _self_]

task:
  name: imitation_blind
  withheld: [base_lin_vel, position_error]
  observations:
    actor:
      base_ang_vel: {history: 3}
      projected_gravity: {history: 3}
