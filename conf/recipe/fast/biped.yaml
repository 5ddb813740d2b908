# Two legs.
defaults: [no_imitation@_here_, _self_]

schedules:
  # Noise shakes a biped's base, so it would drop the noise before it has learnt to stride.
  ppo.min_std: {steps: [4.6e+6, 4.6e+6], values: [0.2, 0.02]}
  # A short horizon finds a gait soon, and a longer one then sees a fall coming.
  ppo.gamma: {steps: [1.8e+6, 1.8e+6], values: [0.96, 0.98]}
  ppo.gae_lambda: {steps: [1.8e+6, 1.8e+6], values: [0.85, 0.925]}
  ppo.target_kl: {steps: [1.8e+6, 1.8e+6, 4.6e+6, 4.6e+6], values: [0.04, 0.02, 0.02, 0.01]}
  # From the start, such a cost of falling would keep it from setting off.
  task.rewards.fall.weight: {steps: [1.8e+6, 7.4e+6], values: [-8, -38]}
task:
  commands:
    velocity: {reversals: null}
  rewards:
    # With half these weights it shuffles backwards. It sways less with its feet near the midline.
    foot_height: {weight: -4.0}
    stride: {weight: -4.0, fades_below: null, step_width: 0.5, rests: true}
    scuffing: null  # soles roll as they land
    leap: null
  events: {stumble: null}
