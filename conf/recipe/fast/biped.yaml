# Changes for robots with two legs.
defaults: [no_imitation@_here_, _self_]

ppo:
  std_lr_factor: 3  # so that the action noise decays quickly once `ppo.min_std` allows it
schedules:
  # Action noise shakes a biped's base, so without this floor the std collapses before it walks.
  ppo.min_std: {steps: [4.6e+6, 4.6e+6], values: [0.2, 0.02]}
  # A short horizon finds a gait quickly, and a longer one then lets the policy anticipate falls.
  ppo.gamma: {steps: [1.8e+6, 1.8e+6], values: [0.96, 0.98]}
  ppo.gae_lambda: {steps: [1.8e+6, 1.8e+6], values: [0.85, 0.925]}
  ppo.target_kl: {steps: [1.8e+6, 1.8e+6, 4.6e+6, 4.6e+6], values: [0.04, 0.02, 0.02, 0.01]}
  # If the fall penalty were this large from the start, the robot would never begin to walk.
  task.rewards.fall.weight: {steps: [1.8e+6, 7.4e+6], values: [-8, -38]}
task:
  commands:
    velocity: {reversals: null}
  rewards:
    # With half these weights a biped shuffles backwards. Feet near the midline make it sway less.
    foot_height: {weight: -4.0}
    stride: {weight: -4.0, fades_below: null, step_width: 0.5, rests: true}
    scuffing: null  # soles roll as they land
    leap: null
  events: {stumble: null}
