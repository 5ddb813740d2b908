# @package _global_
# Cartpole for an actor that sees no velocities, so the policy needs memory.
defaults: [cartpole, _self_]

sizes:
  cpu: {total_steps: 1_000_000}
  gpu: {total_steps: 4_000_000}

task:
  name: cartpole_blind
  observations:
    actor:
      velocity: null
    critic:
      velocity: {_target_: rlpipe.tasks.cartpole.velocity}
