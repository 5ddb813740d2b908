defaults: [custom, _self_]
name: go1
menagerie: unitree_go1
kp: 35
kd: 0.5
action_scale: 0.3
gait_period: 0.4
swing_height: 0.07
learns_to_drift: false
