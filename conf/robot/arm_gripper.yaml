defaults: [custom, _self_]
name: arm_gripper
builtin: arm_gripper
