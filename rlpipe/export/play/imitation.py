"""play.py for imitation."""

import sys
from typing import Any

import mujoco
import numpy as np

from rlpipe.export.play.loop import Player

OFFSET, SPEED = 0.02, 0.1  # at the start: rad of each joint; m/s and rad/s of the base


def rotation(quat: np.ndarray) -> np.ndarray:
    """The matrix of a quaternion (w, x, y, z)."""
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


class Imitator(Player):
    """A legged robot that follows the clips of clip.npz. Its free joint comes first.

    An episode ends with its clip, or when the base is off by a third of its standing height or
    tilted 0.8 rad from the clip's.
    """

    episodes = 32
    sequence: list[str] | None = None  # clips that one episode plays in a row; None is each in turn

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.clip, self.posed = (
            dict(np.load(self.folder / self.info["clip"])),
            mujoco.MjData(self.model),
        )
        self.bodies = np.flatnonzero(self.model.body_rootid == self.base.id)
        self.feet = [self.bodies.tolist().index(self.model.body(n).id) for n in self.info["feet"]]
        self.first, self.names = (
            np.cumsum(self.clip["length"]) - self.clip["length"],
            self.clip["names"].tolist(),
        )
        self.played, self.waiting = 0, list[int]()

    def begin(self) -> None:
        """Start near the first frame of a clip."""
        if unknown := [name for name in self.sequence or () if name not in self.names]:
            sys.exit(f"The export has no clip {unknown[0]}. It has {', '.join(self.names)}.")
        in_turn = [self.played % len(self.names)]
        clip, *self.waiting = [self.names.index(name) for name in self.sequence or ()] or in_turn
        self.played, data = self.played + 1, self.data
        self.follow(*self.frames(clip))
        data.qpos[:], data.qvel[:] = self.qpos[0], self.qvel[0]
        data.qpos[2] += max(0, -self.clip["clearance"][self.first[clip]])
        data.qpos[self.angles] += self.rng.uniform(-OFFSET, OFFSET, len(self.angles))
        data.qvel[:6] += self.rng.uniform(-SPEED, SPEED, 6)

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
        self.preview = np.hstack(parts)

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

    def simulate(self) -> None:
        """Advance the physics and the clip."""
        super().simulate()
        self.row = min(self.row + 1, self.last)
        if self.row == self.last and self.waiting:
            self.switch(self.waiting.pop(0))

    def steer(self, element: int, direction: int) -> None:
        """A clip cannot be steered."""

    def command(self) -> np.ndarray:
        """The clip's next joint positions, minus the default pose, and their velocities."""
        after = min(self.row + 1, self.last)
        return np.append(
            self.qpos[after, self.angles] - self.info["default_pose"], self.qvel[after, self.speeds]
        )

    def ahead(self, seconds: list[float]) -> np.ndarray:
        """The motion of the clip's base and feet, so much later."""
        steps = np.round(np.divide(seconds, self.dt)).astype(int)
        return self.preview[np.minimum(self.row + steps, self.last)]

    def joint_error(self) -> np.ndarray:
        """The clip's joint positions minus the robot's."""
        return self.qpos[self.row, self.angles] - self.data.qpos[self.angles]

    def position_error(self) -> np.ndarray:
        """The way to the clip's base in the robot's frame, cut to half a metre."""
        offset = (self.qpos[self.row, :3] - self.data.qpos[:3]) @ rotation(self.data.qpos[3:7])
        return offset / max(np.linalg.norm(offset) / 0.5, 1)

    def orientation_error(self) -> np.ndarray:
        """The turn to the clip's base, in rad about the robot's axes."""
        turn = np.zeros(4)
        mujoco.mju_mulQuat(turn, self.data.qpos[3:7] * [1, -1, -1, -1], self.qpos[self.row, 3:7])
        return 2 * np.copysign(1, turn[0]) * turn[1:]

    def has_fallen(self) -> bool:
        """Whether the base has left the clip's."""
        ours, theirs = self.data.qpos, self.qpos[self.row]
        tilted = rotation(ours[3:7])[2] @ rotation(theirs[3:7])[2] < np.cos(0.8)
        return bool(tilted or abs(ours[2] - theirs[2]) > self.model.key("home").qpos[2] / 3)

    def is_over(self) -> bool:
        """Whether the last clip has ended, or the robot has fallen."""
        return self.row == self.last or self.has_fallen()

    def measure(self) -> dict[str, Any]:
        """The bodies' mean distance from the clip's, relative to the base."""
        gaps = self.relative_places(self.data.qpos) - self.places[self.row]
        return {"error_mm": 1e3 * np.linalg.norm(gaps, axis=1).mean()}

    def outcome(self) -> dict[str, Any]:
        """Whether the robot got to the end."""
        return {"success": not self.has_fallen()}
