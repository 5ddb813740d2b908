"""A simulation that runs while someone watches and steers it."""

import itertools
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
    """The pose, markers and rewards of one step."""

    qpos: np.ndarray
    markers: dict[str, np.ndarray]
    rewards: dict[str, float]  # weighted, per second


@dataclass
class Live:
    """A viewer's simulation. While `steering` it follows `command`; otherwise it fills that in."""

    scene: Scene
    styles: dict[str, MarkerTerm]
    step: Callable[["Live"], Frame]
    axes: list[Axis]
    command: np.ndarray
    steering: bool = False
    simulated: bool = True  # else the poses are a clip's
    requests: list[str] = field(default_factory=list)  # "reset" or "push", for the next step

    @property
    def walks(self) -> bool:
        """Whether the robot has a base to push and to follow, and can be told to stop."""
        return bool(self.scene.robots[0].info.feet)

    def steer(self, axis: int, value: float) -> None:
        """Take control, and set one element within its range."""
        self.steering = True
        self.command[axis] = np.clip(value, *self.axes[axis][1:])

    def stop(self) -> None:
        """Take control, with a command of zero."""
        self.steering = True
        self.command[:] = 0

    def play(self, data: mujoco.MjData) -> Iterator[Frame]:
        """Step in real time, and put each frame's pose into `data`."""
        while True:
            due, frame = time.monotonic() + self.scene.control_dt, self.step(self)
            data.qpos[:] = frame.qpos
            mujoco.mj_kinematics(self.scene.model, data)
            mujoco.mj_comPos(self.scene.model, data)
            yield frame
            time.sleep(max(0, due - time.monotonic()))


def replay(scene: Scene, qpos: np.ndarray) -> Live:
    """A `Live` that loops over poses, one per control step, without physics."""
    rows = itertools.count()

    def step(live: Live) -> Frame:
        nonlocal rows
        if live.requests:
            rows = itertools.count()
            live.requests.clear()
        return Frame(qpos[next(rows) % len(qpos)], {}, {})

    return Live(scene, {}, step, [], np.zeros(0), simulated=False)
