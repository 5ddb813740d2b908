defaults: [custom, _self_]
name: go1
menagerie: unitree_go1
kp: 35
kd: 0.5
foot_solimp: [0.9, 0.95, 0.023]  # the stock feet sink in, and take the solver longer
action_scale: 0.3
gait_period: 0.5
swing_height: 0.07
