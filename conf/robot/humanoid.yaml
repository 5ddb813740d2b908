defaults: [custom, _self_]
name: humanoid
builtin: humanoid
kp: model
action_scale: 0.3
gait_period: 0.7
swing_height: 0.08
learns_to_drift: false
