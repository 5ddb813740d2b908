"""Inferring which axes point up and forward, in the frame that the file gives the base."""

import re
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import is_biped
from rlpipe.robots.infer import limbs
from rlpipe.robots.infer.limbs import Limb

X, Y, Z = AXES = np.eye(3)
CLEAR = 0.15  # share of a leg's length; a smaller offset is no evidence of a direction
SIDES = {1: r"left|l|l[fhrbm]|[fhrbm]l", -1: r"right|r|r[fhrbm]|[fhbm]r"}


class Axes(NamedTuple):
    """The up and forward unit vectors in the file's base frame, and how each was found."""

    up: np.ndarray
    forward: np.ndarray
    reasons: tuple[str, str]

    @property
    def rotation(self) -> np.ndarray:
        """The rotation matrix from the file's base frame to one with +x forward and +z up."""
        return np.array([self.forward, np.cross(self.up, self.forward), self.up])

    def __str__(self) -> str:
        up, forward = self.reasons
        return f"up is {name_of(self.up)} ({up}) and forward is {name_of(self.forward)} ({forward})"


class LegShapes(NamedTuple):
    """Measurements of the legs in the base frame, with one row for each leg."""

    hips: np.ndarray
    reach: np.ndarray  # from hip to tip, in leg lengths
    knees: np.ndarray  # from the middle between hip and tip to the farthest joint, likewise
    knee_axes: np.ndarray  # the mean square of each component, over the hinges after the first
    toes: np.ndarray  # from the last joint to the middle of the foot, in leg lengths
    sides: np.ndarray  # 1 for left and -1 for right, as the names tell; else 0


def name_of(axis: np.ndarray) -> str:
    """The name of a signed coordinate axis, such as `-y`."""
    return "+-"[int(axis.sum() < 0)] + "xyz"[np.abs(axis).argmax()]


def find_axes(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, legs: list[Limb], config: RobotConfig
) -> Axes:
    """Find up and forward from the config or the legs. Without clear signs, they are +z and +x.

    `data` is in the file's keyframe, or in the zero pose.
    """
    given_up, given_forward = (
        None if name is None else AXES["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1)
        for name in (config.up, config.forward)
    )
    shape = _leg_shapes(model, data, base, legs) if legs else None
    up, why_up = (given_up, "robot.up") if given_up is not None else _up(shape, given_forward)
    if given_forward is None:
        forward, why_forward = _forward(shape, up)
        return Axes(up, forward, (why_up, why_forward))
    if given_forward @ up:
        raise UserError(f"robot.forward={config.forward} lies along robot.up. Change one of them.")
    return Axes(up, given_forward, (why_up, "robot.forward"))


def _up(shape: LegShapes | None, forward: np.ndarray | None) -> tuple[np.ndarray, str]:
    options = [axis for axis in (Z, Y, X) if forward is None or not axis @ forward]
    if shape is None:
        return options[0], "assumed"
    rise, spread = -shape.reach.mean(axis=0), np.ptp(shape.hips, axis=0)
    if rise @ options[0] > 0.5:
        return options[0], "from the legs"
    # The hips lie in a level plane. Two hips allow two such planes, so the legs' direction decides.
    level = [axis for axis in options if spread @ axis < 0.3 * spread.max()] or options
    axis = max(level, key=lambda axis: max(abs(rise @ axis), CLEAR))
    if abs(rise @ axis) > CLEAR:
        return axis * np.sign(rise @ axis), "from the legs"
    return axis, "from the hips; its sign is assumed"


def _forward(shape: LegShapes | None, up: np.ndarray) -> tuple[np.ndarray, str]:
    usual, other = (axis for axis in (X, Z, Y) if not axis @ up)
    if shape is None:
        return usual, "assumed"
    centred = shape.hips - shape.hips.mean(axis=0)
    for axis in (usual, other):
        agreement = shape.sides * np.sign(np.round(centred @ np.cross(up, axis), 4))
        if abs(agreement.mean()) == 1:
            return axis * agreement[0], "from the legs' names"
    biped = is_biped(shape.hips)
    spread, knees = np.ptp(shape.hips, axis=0), shape.knee_axes.mean(axis=0)
    sprawls = np.abs(shape.reach @ up).mean() < 0.7 * np.linalg.norm(shape.reach, axis=1).mean()
    if biped and max(knees @ usual, knees @ other) < 0.99:
        axis = min((usual, other), key=spread.dot)
    elif (biped or not sprawls) and max(knees @ usual, knees @ other) > 0.8:
        axis = min((usual, other), key=knees.dot)
    else:
        axis = other if spread @ other > 1.2 * spread @ usual else usual
    toes, knee = shape.toes.mean(axis=0) @ axis, shape.knees.mean(axis=0) @ axis
    if axis is X:
        return axis, "from the legs; its sign is assumed"
    if biped and abs(toes) > 0.01:
        return axis * np.sign(toes), "from the toes"
    if abs(knee) > 0.05:  # a biped's knees point forwards, and most quadrupeds' backwards
        return axis * np.sign(knee) * (1 if biped else -1), "from the knees"
    return axis, "from the legs; its sign is assumed"


def _leg_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, legs: list[Limb]
) -> LegShapes:
    """Measure the legs. A zero pose may be folded, so the joints' mid-ranges count equally."""
    middle = data.qpos.copy()
    joints = [j for leg in legs for j in leg.joints if geometry.is_scalar(model, j)]
    joints = [joint for joint in joints if model.jnt_limited[joint]]
    middle[model.jnt_qposadr[joints]] = model.jnt_range[joints].mean(axis=1)
    poses, to_base = (data, geometry.posed(model, middle)), data.xmat[base].reshape(3, 3)

    def of_leg(leg: Limb) -> list[np.ndarray]:
        path, hip, length = leg.path(model), leg.hip(model, data), leg.length(model, data) + 1e-9
        tips = [limbs.tip(model, pose, leg.end) for pose in poses]
        direction = (tips[1] - hip) / (np.linalg.norm(tips[1] - hip) + 1e-9)
        offsets = poses[1].xanchor[path] - hip
        offsets -= np.outer(offsets @ direction, direction)
        foot = geometry.body_outline(model, data, leg.end)[:, :3]
        toes = (foot.min(axis=0) + foot.max(axis=0)) / 2 - data.xanchor[path[-1]]
        knee = offsets[np.linalg.norm(offsets, axis=1).argmax()]
        return [
            geometry.to_local(data, base, hip),
            (np.mean(tips, axis=0) - hip) / length @ to_base,
            knee / length @ to_base,
            np.square(data.xaxis[path[1:] or path] @ to_base).mean(axis=0),
            toes / length @ to_base,
            np.array(_side(model, leg)),
        ]

    return LegShapes(*map(np.array, zip(*map(of_leg, legs), strict=True)))


def _side(model: mujoco.MjModel, leg: Limb) -> int:
    """1 for a left leg and -1 for a right one, as its names tell; otherwise 0."""
    names = " ".join([model.body(leg.end).name, *(model.joint(j).name for j in leg.joints)])
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", names)]
    return sum(side for side, word in SIDES.items() if any(re.fullmatch(word, w) for w in words))
