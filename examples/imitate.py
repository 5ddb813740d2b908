"""Play the clip of an exported imitation policy, with numpy, mujoco and onnxruntime alone.

    python examples/imitate.py RUN/export [EPISODES]
    python examples/imitate.py RUN/export [EPISODES] --play walk.pkl dance.csv walk.pkl

Each episode starts near a clip's first frame. It ends with the clip, or when the base is off by a
third of its standing height or tilted 0.8 rad from the clip's. With `--play`, an episode goes on
from one clip into the next, without a reset.
"""

import argparse
import json
import os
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
        self.angles = [model.joint(name).qposadr[0] for name in info["joints"]]
        self.speeds = [model.joint(name).dofadr[0] for name in info["joints"]]
        self.bodies = np.flatnonzero(model.body_rootid == model.body(info["base"]).id)
        self.feet = [self.bodies.tolist().index(model.body(name).id) for name in info["feet"]]
        self.first = np.cumsum(self.clip["length"]) - self.clip["length"]

    def frames(self, clip: int) -> tuple[np.ndarray, np.ndarray]:
        """The qpos and qvel of one of the export's clips."""
        rows = slice(self.first[clip], self.first[clip] + self.clip["length"][clip])
        return self.clip["qpos"][rows].astype(float), self.clip["qvel"][rows].astype(float)

    def follow(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Make these frames the reference, from the first on."""
        self.qpos, self.qvel, self.row, self.last = qpos, qvel, 0, len(qpos) - 1
        self.places = np.array([self.relative_places(pose) for pose in qpos])
        turns = np.array([rotation(pose[3:7]) for pose in qpos])
        velocity, feet = np.einsum("ni,nij->nj", qvel[:, :3], turns), self.places[:, self.feet]
        parts = velocity, qvel[:, 3:6], -turns[:, 2, :2], qpos[:, 2:3], feet.reshape(len(qpos), -1)
        self.ahead = np.hstack(parts)

    def switch(self, clip: int) -> None:
        """Go on with another clip, moved and turned to where the robot is now."""
        (qpos, qvel), now = self.frames(clip), self.data.qpos
        half = np.arctan2(now[6], now[3]) - np.arctan2(qpos[0, 6], qpos[0, 3])
        turn = rotation(quat := np.array([np.cos(half), 0, 0, np.sin(half)]))
        qpos[:, :2] = now[:2] + (qpos[:, :2] - qpos[0, :2]) @ turn[:2, :2].T
        qvel[:, :3] = qvel[:, :3] @ turn.T
        for pose in qpos:
            mujoco.mju_mulQuat(pose[3:7], quat, pose[3:7].copy())
        self.follow(qpos, qvel)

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
        self.follow(*self.frames(clip))
        mujoco.mj_resetData(self.model, data := self.data)
        data.qpos[:], data.qvel[:] = self.qpos[self.row], self.qvel[self.row]
        data.qpos[2] += max(0, -self.clip["clearance"][self.first[clip]])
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


def play(export: Path, episodes: int, names: list[str]) -> dict[str, float]:
    """The share of the episodes that reach the end of the named clips, one after the other."""
    robot, rng, ends = Imitator(export), np.random.default_rng(0), []
    known = robot.clip["names"].tolist()
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"The export has no clip {unknown[0]}. It has {', '.join(known)}.")
    for _ in range(episodes):
        robot.reset(known.index(names[0]), rng)
        waiting = names[1:]
        while not robot.has_fallen() and (waiting or robot.row < robot.last):
            if robot.row == robot.last:
                robot.switch(known.index(waiting.pop(0)))
            robot.step()
        ends.append(not robot.has_fallen())
    return {"reaches_end": float(np.mean(ends))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Play the clips of an exported imitation policy.")
    parser.add_argument("export", type=Path)
    parser.add_argument("episodes", type=int, nargs="?", default=32)
    parser.add_argument("--play", nargs="+", metavar="CLIP", help="clips to play in a row")
    args = parser.parse_args()
    given = args.export, args.episodes
    print(json.dumps(play(*given, args.play) if args.play else score(*given)))
