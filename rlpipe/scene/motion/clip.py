"""A run's clips as poses of its model. They are stored as model/clip.npz, and in the export."""

import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.geometry import Geom, Joint
from rlpipe.scene.motion.arrays import require_bounded_npz

FILE = "clip.npz"
FAR_M = 1e3


class Skeleton:
    """The parts of a robot that a clip moves: its base if that is free, its hinges and slides."""

    def __init__(self, model: mujoco.MjModel, base: str) -> None:
        self.model, self.bodies = model, geometry.subtree(model, model.body(base).id)
        own = np.flatnonzero(np.isin(model.jnt_bodyid, self.bodies)).tolist()
        self.joints = geometry.scalar_joints(model, model.body(base).id)
        self.joint_names = [model.joint(joint).name for joint in self.joints]
        self.floats = bool(model.jnt_type[own[0]] == int(Joint.mjJNT_FREE))
        self.root = int(model.jnt_qposadr[own[0]])

    @property
    def standing(self) -> float:
        """The base's height in m in the default pose, or 0 if it is fixed."""
        return float(self.model.key("home").qpos[self.root + 2]) if self.floats else 0

    @property
    def addresses(self) -> list[int]:
        """The skeleton's indices in qpos, the base's first."""
        return [
            *range(self.root, self.root + 7 * self.floats),
            *self.model.jnt_qposadr[self.joints],
        ]

    def clearance(self, qpos: np.ndarray) -> np.ndarray:
        """The height in m of the lowest collider above the floor, for each row of `qpos`."""
        model, data, gaps = self.model, mujoco.MjData(self.model), []
        floor = np.flatnonzero(model.geom_type == int(Geom.mjGEOM_PLANE))[0]
        geoms = np.array(geometry.colliders(model, self.bodies))
        for pose in qpos:
            data.qpos[:] = pose
            mujoco.mj_kinematics(model, data)
            heights = data.geom_xpos[geoms, 2]
            low = geoms[heights - model.geom_rbound[geoms] <= heights.min()]
            gaps.append(
                min(mujoco.mj_geomDistance(model, data, floor, g, FAR_M, None) for g in low)
            )
        return np.array(gaps)


@dataclass(frozen=True, eq=False)
class Clip:
    """A task's motion files, concatenated, with one row for each control step."""

    qpos: np.ndarray
    qvel: np.ndarray
    clearance: np.ndarray  # m from the floor up to the robot; below zero, it would sink in
    length: np.ndarray  # the rows of each file
    names: np.ndarray  # of the files
    fps: np.ndarray

    @classmethod
    def of(
        cls, parts: Sequence[np.ndarray], names: Sequence[str], skeleton: Skeleton, dt: float
    ) -> "Clip":
        """Make a clip from each file's qpos (frames, nq), with frames `dt` seconds apart."""
        qpos = np.concatenate(parts)
        qvel = np.concatenate([_velocities(skeleton.model, part, dt) for part in parts])
        gaps = skeleton.clearance(qpos) if skeleton.floats else np.zeros(len(qpos))
        qpos, qvel, gaps = (table.astype(np.float32) for table in (qpos, qvel, gaps))
        length = np.array([len(part) for part in parts])
        return cls(qpos, qvel, gaps, length, np.array(names), np.array(1 / dt))

    @cached_property
    def first(self) -> np.ndarray:
        """The first row of each file."""
        return np.cumsum(self.length) - self.length

    @cached_property
    def file(self) -> np.ndarray:
        """The index of each row's file."""
        return np.repeat(np.arange(len(self.length)), self.length)

    def save(self, folder: Path) -> None:
        """Write clip.npz into `folder`, without timestamps, so equal clips give equal bytes."""
        with zipfile.ZipFile(folder / FILE, "w") as archive:
            for name, array in asdict(self).items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, array, allow_pickle=False)


def load_clip(folder: Path) -> Clip:
    """Read the clip in a model's folder."""
    try:
        require_bounded_npz(folder / FILE)
        with np.load(folder / FILE) as arrays:
            return Clip(**arrays)
    except (UserError, OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise UserError(f"The model in {folder} is damaged: cannot read {FILE}.") from None


def body_frames(
    model: mujoco.MjModel, qpos: np.ndarray, bodies: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The bodies' world positions (rows, bodies, 3) and quaternions (rows, bodies, 4) at `qpos`."""
    data = mujoco.MjData(model)
    positions, quats = np.zeros((len(qpos), len(bodies), 3)), np.zeros((len(qpos), len(bodies), 4))
    for row, pose in enumerate(qpos):
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        positions[row], quats[row] = data.xpos[bodies], data.xquat[bodies]
    return positions, quats


def in_heading_frame(positions: np.ndarray, quats: np.ndarray) -> np.ndarray:
    """The positions of `body_frames` relative to the first body, rotated about z by its heading."""
    offsets = positions - positions[:, :1]
    heading = 2 * np.arctan2(quats[:, :1, 3], quats[:, :1, 0])
    level = (offsets[..., 0] + 1j * offsets[..., 1]) * np.exp(-1j * heading)
    return np.stack([level.real, level.imag, offsets[..., 2]], axis=-1)


def _velocities(model: mujoco.MjModel, qpos: np.ndarray, dt: float) -> np.ndarray:
    """qvel by central differences. A median filter removes the jumps that retargeting leaves."""
    from scipy.ndimage import median_filter

    qvel = np.zeros((len(qpos), model.nv))
    for row, rates in enumerate(qvel):
        before, after = max(row - 1, 0), min(row + 1, len(qpos) - 1)
        mujoco.mj_differentiatePos(model, rates, (after - before) * dt, qpos[before], qpos[after])
    smooth = median_filter(qvel, size=(3, 1), mode="nearest")
    smooth[:2] = np.median(qvel[:5], axis=0)
    return smooth
