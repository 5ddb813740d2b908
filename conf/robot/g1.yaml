defaults: [custom, _self_]
name: g1
menagerie: unitree_g1  # pose and stiffness are inferred
gait_period: 0.44      # each step is a chance to catch a fall
leg_damping_s: 0.045   # with less, the noise of exploration drowns the rewards for tracking
learns_to_drift: false
