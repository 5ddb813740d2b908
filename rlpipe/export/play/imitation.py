"""play.py for imitation."""

import sys
from typing import Any

import mujoco
import numpy as np

from rlpipe.export.play.loop import Player

OFFSET, SPEED = 0.02, 0.1  # noise at the start: rad of each joint; m/s and rad/s of the base


def rotation(quat: np.ndarray) -> np.ndarray:
    """The matrix of a quaternion (w, x, y, z)."""
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


class Imitator(Player):
    """A robot that follows the clips of clip.npz. A legged robot's free joint comes first.

    An episode ends with its clip, or when a legged robot's base is off by a third of its standing
    height or tilted 0.8 rad from the clip's.
    """

    episodes = 32
    sequence: list[str] | None = None  # clips that one episode plays in a row; None is each in turn

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.clip, model = dict(np.load(self.folder / self.info["clip"])), self.model
        self.posed = mujoco.MjData(model)  # for the kinematics of other poses than the robot's
        self.bodies = np.flatnonzero(model.body_rootid == model.body_rootid[self.base.id])
        feet = [model.body(name).id for name in self.info.get("feet", [])]
        self.feet = np.searchsorted(self.bodies, feet).tolist()  # as indices into `bodies`
        self.has_angle = ~np.isin(self.info["joints"], self.info.get("wheels", []))
        self.first = np.cumsum(self.clip["length"]) - self.clip["length"]  # each clip's first row
        self.names, self.played, self.waiting = self.clip["names"].tolist(), 0, list[int]()

    def begin(self) -> None:
        """Start near the first frame of a clip."""
        if unknown := [name for name in self.sequence or () if name not in self.names]:
            sys.exit(f"The export has no clip {unknown[0]}. It has {', '.join(self.names)}.")
        in_turn = [self.played % len(self.names)]
        clip, *self.waiting = [self.names.index(name) for name in self.sequence or ()] or in_turn
        self.played, data = self.played + 1, self.data
        self.follow(*self.frames(clip))
        data.qpos[:], data.qvel[:] = self.qpos[0], self.qvel[0]
        data.qpos[self.angles] += self.rng.uniform(-OFFSET, OFFSET, len(self.angles))
        if self.feet:
            data.qpos[2] += max(0, -self.clip["clearance"][self.first[clip]])
            data.qvel[:6] += self.rng.uniform(-SPEED, SPEED, 6)

    def frames(self, clip: int) -> tuple[np.ndarray, np.ndarray]:
        """The qpos and qvel of one of the export's clips."""
        rows = slice(self.first[clip], self.first[clip] + self.clip["length"][clip])
        return self.clip["qpos"][rows].astype(float), self.clip["qvel"][rows].astype(float)

    def follow(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Make these frames the reference motion, and start at the first."""
        self.qpos, self.qvel, self.row, self.last = qpos, qvel, 0, len(qpos) - 1
        self.places = np.array([self.relative_places(pose) for pose in qpos])

    def switch(self, clip: int) -> None:
        """Continue with another clip, moved to a legged robot's position and heading."""
        (qpos, qvel), now = self.frames(clip), self.data.qpos
        if self.feet:
            half = np.arctan2(now[6], now[3]) - np.arctan2(qpos[0, 6], qpos[0, 3])
            turn = rotation(quat := np.array([np.cos(half), 0, 0, np.sin(half)]))
            qpos[:, :2] = now[:2] + (qpos[:, :2] - qpos[0, :2]) @ turn[:2, :2].T
            qvel[:, :3] = qvel[:, :3] @ turn.T
            for pose in qpos:
                mujoco.mju_mulQuat(pose[3:7], quat, pose[3:7].copy())
        self.follow(qpos, qvel)

    def relative_places(self, qpos: np.ndarray) -> np.ndarray:
        """The bodies' offsets (bodies, 3) from the base in m, in its heading frame."""
        self.posed.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.posed)
        base = self.posed.body(self.base.id)
        half = np.arctan2(base.xquat[3], base.xquat[0])
        heading = rotation(np.array([np.cos(half), 0, 0, np.sin(half)]))
        return (self.posed.xpos[self.bodies] - base.xpos) @ heading

    def simulate(self) -> None:
        """Advance the physics and the clip."""
        super().simulate()
        self.row = min(self.row + 1, self.last)
        if self.row == self.last and self.waiting:
            self.switch(self.waiting.pop(0))

    def steer(self, element: int, direction: int) -> bool:
        """A clip cannot be steered."""
        return False

    def command(self) -> np.ndarray:
        """The clip's next joint positions, minus the default pose, and their velocities."""
        after = min(self.row + 1, self.last)
        pose = self.qpos[after, self.angles] - self.info["default_pose"]
        return np.append(pose * self.has_angle, self.qvel[after, self.speeds])

    def ahead(self, seconds: list[float]) -> np.ndarray:
        """A preview of the clip's base and feet, at several times from now.

        Each of `seconds` gives the base's linear and angular velocity and gravity's x and y in the
        base frame, its height, and the feet's `relative_places`.
        """
        steps, parts = np.round(np.divide(seconds, self.dt)).astype(int), []
        for row in np.minimum(self.row + steps, self.last):
            qpos, qvel, turn = self.qpos[row], self.qvel[row], rotation(self.qpos[row, 3:7])
            parts += [qvel[:3] @ turn, qvel[3:6], -turn[2, :2], qpos[2]]
            parts += list(self.places[row, self.feet])
        return np.hstack(parts)

    def joint_error(self) -> np.ndarray:
        """The clip's joint positions minus the robot's, in rad. A wheel's is zero."""
        return (self.qpos[self.row, self.angles] - self.data.qpos[self.angles]) * self.has_angle

    def position_error(self) -> np.ndarray:
        """The offset from the base to the clip's in m, base frame, clipped to a length of 0.5."""
        offset = (self.qpos[self.row, :3] - self.data.qpos[:3]) @ rotation(self.data.qpos[3:7])
        return offset / max(np.linalg.norm(offset) / 0.5, 1)

    def orientation_error(self) -> np.ndarray:
        """The rotation from the base to the clip's, base frame: twice its quaternion's x, y, z."""
        turn = np.zeros(4)
        mujoco.mju_mulQuat(turn, self.data.qpos[3:7] * [1, -1, -1, -1], self.qpos[self.row, 3:7])
        return 2 * np.copysign(1, turn[0]) * turn[1:]

    def has_fallen(self) -> bool:
        """Whether a legged robot's height or tilt has strayed from the clip's."""
        if not self.feet:
            return False
        ours, theirs = self.data.qpos, self.qpos[self.row]
        tilted = rotation(ours[3:7])[2] @ rotation(theirs[3:7])[2] < np.cos(0.8)
        return bool(tilted or abs(ours[2] - theirs[2]) > self.info["height"] / 3)

    def is_over(self) -> bool:
        """Whether the last clip has ended, or the robot has fallen."""
        return self.row == self.last or self.has_fallen()

    def measure(self) -> dict[str, Any]:
        """The bodies' mean distance in mm from the clip's, relative to the base."""
        gaps = self.relative_places(self.data.qpos) - self.places[self.row]
        return {"error_mm": 1e3 * np.linalg.norm(gaps, axis=1).mean()}

    def outcome(self) -> dict[str, Any]:
        """Whether the robot reached the clip's end without a fall."""
        return {"success": not self.has_fallen()}
