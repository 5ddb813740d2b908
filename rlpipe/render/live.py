"""The interactive simulation behind both viewers."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.task import MarkerTerm
from rlpipe.scene.scene import Scene


class Axis(NamedTuple):
    """One element of the command, and the range that the task draws it from."""

    label: str
    low: float
    high: float


class Frame(NamedTuple):
    """The pose, markers, rewards and camera images of one step."""

    qpos: np.ndarray
    markers: dict[str, np.ndarray]
    rewards: dict[str, float]  # weighted, per second
    images: dict[str, np.ndarray]
    mocap: np.ndarray | None = None  # (mocap bodies, 7)


@dataclass
class Playhead:
    """The playback position in motion clips that are played one after another."""

    names: list[str]
    lengths: list[int]  # in frames
    row: int = 0  # the current frame, counted over all clips

    @property
    def rows(self) -> int:
        """The number of frames of all clips."""
        return sum(self.lengths)

    def describe(self, control_dt: float) -> str:
        """The present clip's name, and the time in it."""
        ends = np.cumsum(self.lengths)
        index = int(np.searchsorted(ends, self.row, side="right"))
        length, done = self.lengths[index], self.row - ends[index] + self.lengths[index]
        return f"{self.names[index]}: {done * control_dt:.2f} of {(length - 1) * control_dt:.2f} s"


@dataclass
class Live:
    """A viewer's simulation and its controls.

    While `steering`, the user sets `command`. Otherwise `step` writes the task's command there.
    """

    scene: Scene
    styles: dict[str, MarkerTerm]
    step: Callable[["Live"], Frame]
    axes: list[Axis]
    command: np.ndarray
    steering: bool = False
    paused: bool = False
    playhead: Playhead | None = None  # if the poses are a clip's, and not simulated
    velocity: slice | None = None  # the part of `command` that is zero for a stop
    requests: list[str] = field(default_factory=list)  # "reset" or "push", for the next step

    @property
    def walks(self) -> bool:
        """Whether the robot has a base to push and to follow."""
        return bool(self.scene.robots[0].info.feet)

    @property
    def can_stop(self) -> bool:
        """Whether the robot can be told to stand."""
        return bool(self.velocity and self.axes)

    def steer(self, axis: int, value: float) -> None:
        """Switch to the user's commands, and set one element, clipped to its range."""
        self.steering = True
        self.command[axis] = np.clip(value, *self.axes[axis][1:])

    def stop(self) -> None:
        """Switch to the user's commands, and set the velocity command to zero."""
        self.steering = True
        self.command[self.velocity] = 0

    def play(self, data: mujoco.MjData) -> Iterator[Frame]:
        """Step in real time, and put each frame's pose into `data`."""
        frame = None
        while True:
            due = time.monotonic() + self.scene.control_dt
            if frame is None or self.playhead or not self.paused:
                frame = self.step(self)
            data.qpos[:] = frame.qpos
            if frame.mocap is not None:
                data.mocap_pos[:], data.mocap_quat[:] = np.hsplit(frame.mocap, [3])
            mujoco.mj_kinematics(self.scene.model, data)
            mujoco.mj_comPos(self.scene.model, data)
            yield frame
            time.sleep(max(0, due - time.monotonic()))


def replay(scene: Scene) -> Live:
    """A `Live` that loops over the scene's clips, a pose per control step, without physics."""
    clip = scene.clip
    assert clip
    head = Playhead([str(name) for name in clip.names], [int(length) for length in clip.length], -1)

    def step(live: Live) -> Frame:
        head.row = 0 if live.requests else (head.row + (not live.paused)) % head.rows
        live.requests.clear()
        return Frame(clip.qpos[head.row], {}, {}, {})

    return Live(scene, {}, step, [], np.zeros(0), playhead=head)
