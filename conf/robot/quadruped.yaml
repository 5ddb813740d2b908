defaults: [custom, _self_]
name: quadruped
builtin: quadruped
kp: model
action_scale: 0.3
gait_period: 0.4
swing_height: 0.07
