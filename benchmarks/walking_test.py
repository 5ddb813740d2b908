"""Score an exported walking policy in plain MuJoCo. It uses nothing of rlpipe.

    python benchmarks/walking_test.py RUN/export [--limits VX VY YAW]

Each episode lasts 20 s from the keyframe `home`. Walk: 16 episodes with a new command every 5 s.
Swerve: 32 whose command jumps between the corners of its range every 2.5 s, and 32 off the beat,
every 2.58 s. Stand: 8 whose command is zero after 4 s, scored from 6 s on.
"""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

EPISODES, SECONDS, COMMAND_S = 16, 20, 5
SWERVE_EPISODES, SWERVE_S = 32, 2.5
OFFBEAT_S = 2.58  # 2.5 s is a whole number of many robots' strides
STAND_EPISODES, STOP_S, STILL_S = 8, 4, 6
COMMAND_LIMITS = (1.0, 0.5, 1.0)  # m/s, m/s, rad/s


class Walker:
    def __init__(self, export: Path) -> None:
        self.info = json.loads((export / "policy.json").read_bytes())
        self.model = mujoco.MjModel.from_xml_path(str(export / "scene.xml"))
        self.data = mujoco.MjData(self.model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.policy = onnxruntime.InferenceSession(export / "policy.onnx", options)
        joints = [self.model.joint(name) for name in self.info["joints"]]
        self.angles = [joint.qposadr[0] for joint in joints]
        self.speeds = [joint.dofadr[0] for joint in joints]
        self.feet = [self.model.body(name).weldid[0] for name in self.info["feet"]]
        self.reset()
        self.standing = self.data.qpos[2]

    def reset(self) -> None:
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.key("home").id)
        self.memory = {
            "last_action": np.zeros(len(self.angles)),
            "carry": np.zeros(self.info["inputs"].get("carry", 0)),
        }

    def observe(self) -> dict[str, np.ndarray]:
        data, rotation = self.data, np.zeros(9)
        mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
        to_base = rotation.reshape(3, 3).T
        phase = 2 * np.pi * data.time / self.info["gait_period"]
        return {
            "base_lin_vel": to_base @ data.qvel[:3],
            "base_ang_vel": data.qvel[3:6].copy(),
            "projected_gravity": to_base @ [0, 0, -1],
            "joint_pos": data.qpos[self.angles] - self.info["default_pose"],
            "joint_vel": data.qvel[self.speeds],
            "gait_phase": np.array([np.sin(phase), np.cos(phase)]),
        }

    def step(self, command: np.ndarray) -> None:
        values = self.observe() | self.memory | {"command": command}
        feed = {name: values[name][None].astype(np.float32) for name in self.info["inputs"]}
        action, ctrl, *carry = (output[0] for output in self.policy.run(None, feed))
        self.memory |= {"last_action": action, "carry": np.array(carry).ravel()}
        self.data.ctrl[:] = ctrl
        mujoco.mj_step(
            self.model, self.data, round(self.info["control_dt"] / self.model.opt.timestep)
        )
        mujoco.mj_step1(self.model, self.data)  # contacts and velocities of the new state

    def fallen(self) -> bool:
        tipped = self.observe()["projected_gravity"][2] > -0.5
        return bool(tipped or self.data.qpos[2] < self.standing / 2)

    def contacts(self) -> list[tuple[int, float]]:
        """For each contact with the ground, the foot's body and its sliding speed there."""
        found, jacobian = [], np.zeros((3, self.model.nv))
        for contact in self.data.contact:
            ground, body = sorted(self.model.geom_bodyid[contact.geom])
            if ground == 0:
                mujoco.mj_jac(self.model, self.data, jacobian, None, contact.pos, body)
                speed = float(np.linalg.norm((jacobian @ self.data.qvel)[:2]))
                found.append((self.model.body_weldid[body], speed))
        return found


def walking_test(export: Path, limits: Sequence[float] = COMMAND_LIMITS) -> dict[str, float]:
    walker, rng = Walker(export), np.random.default_rng(0)
    dt = walker.info["control_dt"]
    velocity_errors, yaw_errors, swings, slips, falls = [], [], [], [], 0
    for _ in range(EPISODES):
        walker.reset()
        commands = rng.uniform(np.negative(limits), limits, (SECONDS // COMMAND_S, 3))
        in_air = dict.fromkeys(walker.feet, 0)
        for command in np.repeat(commands, round(COMMAND_S / dt), axis=0):
            walker.step(command)
            seen, contacts = walker.observe(), walker.contacts()
            velocity_errors.append(np.linalg.norm(seen["base_lin_vel"][:2] - command[:2]))
            yaw_errors.append(abs(seen["base_ang_vel"][2] - command[2]))
            slips += [speed for _, speed in contacts]
            for foot, steps in in_air.items():
                down = any(body == foot for body, _ in contacts)
                swings += [steps * dt] if down and steps else []
                in_air[foot] = 0 if down else steps + 1
            if walker.fallen():
                falls += 1
                break
    return {
        "velocity_error": round(float(np.mean(velocity_errors)), 3),
        "yaw_error": round(float(np.mean(yaw_errors)), 3),
        "falls": falls,
        "swing_s": round(float(np.median(swings or [0])), 3),
        "slip": round(float(np.mean(slips)), 3),
    }


def swerve_falls(
    export: Path, limits: Sequence[float] = COMMAND_LIMITS, every_s: float = SWERVE_S
) -> int:
    walker, rng, falls = Walker(export), np.random.default_rng(0), 0
    for _ in range(SWERVE_EPISODES):
        walker.reset()
        commands = np.array(limits) * rng.choice([-1, 1], (round(SECONDS / every_s), 3))
        for command in np.repeat(commands, round(every_s / walker.info["control_dt"]), axis=0):
            walker.step(command)
            if walker.fallen():
                falls += 1
                break
    return falls


def standing_test(export: Path, limits: Sequence[float] = COMMAND_LIMITS) -> dict[str, float]:
    """The most footsteps and the largest drift in m of any episode, and the falls."""
    walker, rng, footsteps, drifts, falls = Walker(export), np.random.default_rng(0), [0], [0.0], 0
    dt = walker.info["control_dt"]
    for _ in range(STAND_EPISODES):
        walker.reset()
        command, places, down = rng.uniform(np.negative(limits), limits), [], []
        for step in range(round(SECONDS / dt)):
            walker.step(command * (step * dt < STOP_S))
            if walker.fallen():
                falls += 1
                break
            if step * dt >= STILL_S:
                places.append(walker.data.qpos[:2].copy())
                down.append(np.isin(walker.feet, [body for body, _ in walker.contacts()]))
        else:
            footsteps.append(int(np.sum(np.diff(np.int8(down), axis=0) > 0)))
            drifts.append(float(np.linalg.norm(places - places[0], axis=1).max()))
    return {"footsteps": max(footsteps), "drift": round(max(drifts), 3), "stand_falls": falls}


def all_tests(export: Path, limits: Sequence[float] = COMMAND_LIMITS) -> dict[str, float]:
    swerves = {"swerve_falls": swerve_falls(export, limits)}
    swerves["offbeat_falls"] = swerve_falls(export, limits, OFFBEAT_S)
    return walking_test(export, limits) | swerves | standing_test(export, limits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--limits", nargs=3, type=float, default=COMMAND_LIMITS)
    args = parser.parse_args()
    for folder in args.exports:
        print(folder, json.dumps(all_tests(folder, args.limits)))
