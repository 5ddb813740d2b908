"""Send an exported policy up and down a flight of stairs, with numpy, mujoco and onnxruntime alone.

python examples/stairs.py RUN/export [RISE_M [TREAD_M [EPISODES]]]
"""

import json
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

STEPS, GROUND = 8, 1  # the ground has a geom group of its own, for the rays of the scans


def with_stairs(export: Path, rise: float, tread: float) -> mujoco.MjModel:
    """The exported robot on a plane, with a flight that begins at x = 1 m."""
    spec = mujoco.MjSpec.from_file(str(export / "scene.xml"))
    floor = next(geom for geom in spec.worldbody.geoms if geom.conaffinity)
    masks = {"contype": floor.contype, "conaffinity": floor.conaffinity, "group": GROUND}
    for geom in spec.worldbody.geoms:
        spec.delete(geom)
    for geom in spec.geoms:
        geom.group = max(geom.group, GROUND + 1)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **masks)
    for step in range(STEPS):
        half = np.array([(STEPS - step) * tread / 2 + 2, 2, (step + 1) * rise / 2])
        centre = [1 + step * tread + half[0], 0, half[2]]
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, pos=centre, **masks)
    return spec.compile()


def ground(model: mujoco.MjModel, data: mujoco.MjData, points: np.ndarray) -> np.ndarray:
    """The ground's height at points (n, 2)."""
    groups, down = np.uint8(np.arange(6) == GROUND), np.array([0.0, 0, -1])
    rays = (mujoco.mj_ray(model, data, [x, y, 9], down, groups, 1, -1, None) for x, y in points)
    return 9 - np.array(list(rays))


def scans(model: mujoco.MjModel, data: mujoco.MjData, info: dict) -> dict[str, np.ndarray]:
    """Those of the inputs `height_scan` and `foot_scan` that the policy has."""
    base, found = data.body(info["base"]), {}
    ahead = base.xmat[[0, 3]] / np.hypot(*base.xmat[[0, 3]])
    left = np.array([-ahead[1], ahead[0]])
    if "height_scan" in info["inputs"]:
        count, spacing = (info["observations"]["height_scan"][key] for key in ("points", "spacing"))
        offsets = (np.arange(count) - (count - 1) / 2) * spacing
        grid = [base.xpos[:2] + x * ahead + y * left for y in offsets for x in offsets]
        found["height_scan"] = ground(model, data, grid) - base.xpos[2] + info["height"]
    if "foot_scan" in info["inputs"]:
        points, rows = np.array(info["observations"]["foot_scan"]["points"]), []
        for name, spheres, side in zip(info["feet"], info["soles"], info["sides"], strict=True):
            foot, spheres = data.body(name), np.array(spheres)
            soles = foot.xpos + spheres[:, :3] @ foot.xmat.reshape(3, 3).T
            soles[:, 2] -= spheres[:, 3]
            sole = soles[np.argmin(soles[:, 2] - ground(model, data, soles[:, :2]))]
            rows.append(ground(model, data, sole[:2] + points @ [ahead, side * left]) - sole[2])
        found["foot_scan"] = np.array(rows)
    return {name: np.clip(heights, -1, 1) for name, heights in found.items()}


def climb(export: Path, rise: float, tread: float, episodes: int, up: bool) -> int:
    """How many of the episodes pass the last step within 20 s, without a fall."""
    info = json.loads((export / "policy.json").read_bytes())
    policy = onnxruntime.InferenceSession(export / "policy.onnx")
    model, passed, top = with_stairs(export, rise, tread), 0, 1 + (STEPS - 1) * tread
    heading, data = 0 if up else np.pi, mujoco.MjData(model)
    for yaw in heading + np.radians(np.random.default_rng(0).uniform(-10, 10, episodes)):
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
        data.qpos[:3] += 0 if up else [top + 1, 0, STEPS * rise]
        data.qpos[3:7] = [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        action, carry = np.zeros(len(info["joints"])), [np.zeros(info["inputs"].get("carry", 0))]
        while data.time < 20:
            mujoco.mj_forward(model, data)
            base, phase = data.body(info["base"]), 2 * np.pi * data.time / info["gait_period"]
            if base.xmat[8] < 0.5 or base.xpos[2] < ground(model, data, [base.xpos[:2]])[0] + 0.07:
                break
            if base.xpos[0] > top + 0.5 if up else base.xpos[0] < 0.5:
                passed += 1
                break
            off = np.angle(np.exp(1j * heading) / complex(*base.xmat[[0, 3]]))
            angles = np.concatenate([data.joint(name).qpos for name in info["joints"]])
            values = {
                "base_lin_vel": data.sensor("base_velocimeter").data,
                "base_ang_vel": data.sensor("base_gyro").data,
                "projected_gravity": base.xmat.reshape(3, 3).T @ [0, 0, -1],
                "joint_pos": angles - info["default_pose"],
                "joint_vel": [data.joint(name).qvel for name in info["joints"]],
                "last_action": action,
                "command": [0.5, 0, np.clip(off, -1, 1)],
                "gait_phase": [np.sin(phase), np.cos(phase)],
                "carry": carry,
                **scans(model, data, info),
                **{name: data.sensor(name).data for name in info.get("cameras", {})},
            }
            feed = {name: np.float32(values[name]).reshape(1, -1) for name in info["inputs"]}
            action, ctrl, *carry = policy.run(None, feed)
            data.ctrl[:] = ctrl
            mujoco.mj_step(model, data, round(info["control_dt"] / model.opt.timestep))
    return passed


if __name__ == "__main__":
    given = list(map(float, sys.argv[2:]))
    rise, tread, episodes = given + [0.17, 0.3, 8][len(given) :]
    for way in ("up", "down"):
        count = climb(Path(sys.argv[1]), rise, tread, int(episodes), up=way == "up")
        print(f"{way}: {count} of {episodes:g}")
