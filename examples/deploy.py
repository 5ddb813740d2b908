"""Walk an exported policy forwards, with numpy, mujoco and onnxruntime alone.

python examples/deploy.py RUN/export
"""

import json
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

export = Path(sys.argv[1])
info = json.loads((export / "policy.json").read_bytes())
policy = onnxruntime.InferenceSession(export / "policy.onnx")
model = mujoco.MjModel.from_xml_path(str(export / "scene.xml"))
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)

action, carry = np.zeros(len(info["joints"])), [np.zeros(info["inputs"].get("carry", 0))]
while data.time < 10:
    mujoco.mj_forward(model, data)
    phase = 2 * np.pi * data.time / info["gait_period"]
    angles = np.concatenate([data.joint(name).qpos for name in info["joints"]])
    values = {
        "base_lin_vel": data.sensor("base_velocimeter").data,
        "base_ang_vel": data.sensor("base_gyro").data,
        "projected_gravity": data.body(info["base"]).xmat.reshape(3, 3).T @ [0, 0, -1],
        "joint_pos": angles - info["default_pose"],
        "joint_vel": [data.joint(name).qvel for name in info["joints"]],
        "last_action": action,
        "command": [0.8, 0, 0],
        "gait_phase": [np.sin(phase), np.cos(phase)],
        "carry": carry,
    }
    feed = {name: np.float32(values[name]).reshape(1, -1) for name in info["inputs"]}
    action, ctrl, *carry = policy.run(None, feed)
    data.ctrl[:] = ctrl
    mujoco.mj_step(model, data, round(info["control_dt"] / model.opt.timestep))
print(f"Walked {data.qpos[0]:.2f} m in {data.time:.0f} s.")
