defaults:
  - config
  - override task: cartpole
  - _self_

name: smooth cartpole
network:
  critic: {_target_: lab.NormedCritic}
ppo:
  lr: 5.0e-4
  losses:
    smooth: {_target_: lab.smoothness, weight: 1.0, noise: 0.05}
