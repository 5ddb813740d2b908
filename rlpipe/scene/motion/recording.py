"""The contents of a motion file, before they are fitted to a robot."""

from dataclasses import dataclass

import numpy as np

ROOT = 7  # columns of a base's pose: x, y, z and a quaternion


@dataclass(frozen=True)
class Bodies:
    """The poses of bodies that a file holds beside its joint angles."""

    positions: np.ndarray  # (frames, bodies, 3) in m
    quats: np.ndarray | None  # (frames, bodies, 4): w, x, y, z
    names: list[str] | None
    in_world: bool = True  # or else in the base's frame


@dataclass(frozen=True)
class Recording:
    """A motion file's frames, one per row."""

    joints: np.ndarray  # (frames, joints) in rad or m
    names: list[str] | None = None  # of the joints
    base: np.ndarray | None = None  # (frames, ROOT). Without it, the base is one of the bodies
    order: str = "wxyz"  # of the base's quaternion, or "xyzw"
    fps: float | None = None
    times: np.ndarray | None = None  # (frames,) in s, if they are unevenly spaced
    bodies: Bodies | None = None
    toes: np.ndarray | None = None  # (frames, legs, 3) in m, base frame, in the joints' order
    simulated: bool = False  # recorded in MuJoCo, where an impact pushes a joint past its limit
