"""Play the clip of an exported imitation policy, with numpy, mujoco and onnxruntime alone.

    python examples/imitate.py RUN/export [EPISODES]

Each episode starts near a clip's first frame. It ends with the clip, or when the base is off by a
third of its standing height or tilted 0.8 rad from the clip's.
"""

import json
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

OFFSET, SPEED = 0.02, 0.1  # at the start: rad of each joint; m/s and rad/s of the base
PATH_EVERY_S = 0.5  # the path is measured between places this far apart, to leave out the sway


def rotation(quat: np.ndarray) -> np.ndarray:
    """The matrix of a quaternion (w, x, y, z)."""
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


class Imitator:
    """The export's policy in its scene, with the clip. The robot's free joint comes first."""

    def __init__(self, export: Path) -> None:
        self.info = info = json.loads((export / "policy.json").read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.policy = onnxruntime.InferenceSession(export / "policy.onnx", options)
        self.model = model = mujoco.MjModel.from_xml_path(str(export / "scene.xml"))
        self.data, self.posed = mujoco.MjData(model), mujoco.MjData(model)
        self.clip = dict(np.load(export / info["clip"]))
        self.qpos, self.qvel = (self.clip[name].astype(float) for name in ("qpos", "qvel"))
        self.angles = [model.joint(name).qposadr[0] for name in info["joints"]]
        self.speeds = [model.joint(name).dofadr[0] for name in info["joints"]]
        self.bodies = np.flatnonzero(model.body_rootid == model.body(info["base"]).id)
        feet = [self.bodies.tolist().index(model.body(name).id) for name in info["feet"]]
        self.places = np.array([self.relative_places(qpos) for qpos in self.qpos])
        self.ahead = np.array(
            [
                [
                    *v[:3] @ (turn := rotation(q[3:7])),
                    *v[3:6],
                    *-turn[2, :2],
                    q[2],
                    *p[feet].ravel(),
                ]
                for q, v, p in zip(self.qpos, self.qvel, self.places, strict=True)
            ]
        )

    def relative_places(self, qpos: np.ndarray) -> np.ndarray:
        """(bodies, 3): m from the base, turned by its heading."""
        self.posed.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.posed)
        heading = qpos[3:7] * [1, 0, 0, 1]
        return (self.posed.xpos[self.bodies] - qpos[:3]) @ rotation(
            heading / np.linalg.norm(heading)
        )

    def reset(self, clip: int, rng: np.random.Generator) -> None:
        """To the first frame of one of the export's clips."""
        self.last = self.clip["length"][: clip + 1].sum() - 1
        self.row = self.last - self.clip["length"][clip] + 1
        mujoco.mj_resetData(self.model, data := self.data)
        data.qpos[:], data.qvel[:] = self.qpos[self.row], self.qvel[self.row]
        data.qpos[2] += max(0, -self.clip["clearance"][self.row])
        data.qpos[self.angles] += rng.uniform(-OFFSET, OFFSET, len(self.angles))
        data.qvel[:6] += rng.uniform(-SPEED, SPEED, 6)
        self.action = np.zeros(len(self.angles))
        self.carry = [np.zeros(self.info["inputs"].get("carry", 0))]

    def observe(self) -> dict[str, np.ndarray]:
        """Every input that the policy may have."""
        info, qpos, qvel, now = self.info, self.data.qpos, self.data.qvel, self.qpos[self.row]
        to_base, turn, after = rotation(qpos[3:7]).T, np.zeros(4), min(self.row + 1, self.last)
        mujoco.mju_mulQuat(turn, qpos[3:7] * [1, -1, -1, -1], now[3:7])
        offset = to_base @ (now[:3] - qpos[:3])
        steps = np.round(np.divide(info["observations"]["ahead"]["seconds"], info["control_dt"]))
        targets = self.qpos[after, self.angles] - info["default_pose"]
        return {
            "command": np.append(targets, self.qvel[after, self.speeds]),
            "ahead": self.ahead[np.minimum(self.row + steps.astype(int), self.last)],
            "joint_error": now[self.angles] - qpos[self.angles],
            "joint_vel": qvel[self.speeds],
            "base_lin_vel": to_base @ qvel[:3],
            "base_ang_vel": qvel[3:6],
            "projected_gravity": -to_base[:, 2],
            "position_error": offset / max(np.linalg.norm(offset) / 0.5, 1),
            "orientation_error": 2 * np.copysign(1, turn[0]) * turn[1:],
            "last_action": self.action,
            "carry": self.carry,
        }

    def step(self) -> None:
        """One step of the policy, and the physics until the next."""
        values = self.observe()
        feed = {name: np.float32(values[name]).reshape(1, -1) for name in self.info["inputs"]}
        self.action, self.data.ctrl[:], *self.carry = self.policy.run(None, feed)
        mujoco.mj_step(
            self.model, self.data, round(self.info["control_dt"] / self.model.opt.timestep)
        )
        self.row += 1

    def has_fallen(self) -> bool:
        """As the first lines of this file say."""
        ours, theirs = self.data.qpos, self.qpos[self.row]
        tilted = rotation(ours[3:7])[2] @ rotation(theirs[3:7])[2] < np.cos(0.8)
        return bool(tilted or abs(ours[2] - theirs[2]) > self.model.key("home").qpos[2] / 3)


def score(export: Path, episodes: int) -> dict[str, dict[str, float]]:
    """By clip: the share that reach its end, the bodies' mean error, and the share of its path."""
    robot, rng, scores = Imitator(export), np.random.default_rng(0), {}
    stride = round(PATH_EVERY_S / robot.info["control_dt"])

    def path(places: np.ndarray) -> float:
        return float(np.linalg.norm(np.diff(places[::stride], axis=0), axis=1).sum())

    for clip, name in enumerate(robot.clip["names"]):
        ends, errors, paths = [], [], []
        for _ in range(episodes):
            robot.reset(clip, rng)
            wanted, places = (
                robot.qpos[robot.row : robot.last + 1, :2],
                [robot.data.qpos[:2].copy()],
            )
            while robot.row < robot.last and not robot.has_fallen():
                robot.step()
                gaps = robot.relative_places(robot.data.qpos) - robot.places[robot.row]
                errors.append(np.linalg.norm(gaps, axis=1).mean())
                places.append(robot.data.qpos[:2].copy())
            ends.append(not robot.has_fallen())
            paths.append(path(np.array(places)) / max(path(wanted), 1e-3))
        scores[str(name)] = {
            "reaches_end": float(np.mean(ends)),
            "error_mm": round(1e3 * float(np.mean(errors)), 1),
            "path": round(float(np.mean(paths)), 2),
        }
    return scores


if __name__ == "__main__":
    print(json.dumps(score(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 32)))
