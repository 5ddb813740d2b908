defaults: [custom, _self_]
name: g1
menagerie: unitree_g1
default_pose:
  .*_hip_pitch_joint: -0.25
  .*_knee_joint: 0.55
  .*_ankle_pitch_joint: -0.3
kp: {.*: 60, waist.*: 250, .*_hip_.*: 120, .*_knee_joint: 160, .*_ankle_.*: 50}
kd: {.*: 2, waist.*: 6, .*_hip_.*: 3, .*_knee_joint: 4, .*_ankle_.*: 2}
action_scale: 0.3
gait_period: 0.7
swing_height: 0.08
