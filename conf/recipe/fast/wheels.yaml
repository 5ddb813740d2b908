# Changes for wheeled legs: the wheels stay on the ground, and skid to turn.
defaults: [no_imitation@_here_, _self_]

network:
  emphasis: {gait_phase: null}
task:
  commands:
    velocity: {reversals: null}
  observations:
    actor: {gait_phase: null}
  rewards:
    contact_timing: {stepping: false}
    foot_height: {stepping: false}
    stride: null
    foot_heading: null
    foot_slip: null
    scuffing: null
    braking: null
    leap: null
  events: {stumble: null}
