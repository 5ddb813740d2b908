"""Which actuator drives which joint, directly or through a tendon or another transmission."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlpipe.errors import UserError, suggest
from rlpipe.robots import geometry
from rlpipe.robots.names import some

Transmission = mujoco.mjtTrn
DIRECT = (int(Transmission.mjTRN_JOINT), int(Transmission.mjTRN_JOINTINPARENT))


class Motor(NamedTuple):
    """An actuator, and the hinge or slide that it drives."""

    joint: int
    actuator: int
    ratio: float | None = None  # the actuator's length per rad or m, unless it sits on the joint


def find_motors(model: mujoco.MjModel, data: mujoco.MjData) -> list[Motor]:
    """The model's motors, ordered by joint. Of several actuators on a joint, the first counts.

    Each tendon gets a joint that nothing else drives, as long as there are any.
    """
    direct: dict[int, int] = {}
    for actuator in np.flatnonzero(np.isin(model.actuator_trntype, DIRECT)).tolist():
        if geometry.is_scalar(model, joint := int(model.actuator_trnid[actuator, 0])):
            direct.setdefault(joint, actuator)
    found = [Motor(*pair) for pair in direct.items()]
    joints = geometry.scalar_joints(model)
    ratios = moments(model, data)[:, model.jnt_dofadr[joints]]
    others = [a for a in range(model.nu) if _has_length(model, a) and ratios[a].any()]
    if others:
        from scipy.optimize import linear_sum_assignment

        pull = np.abs(ratios[others]) / np.abs(ratios[others]).max(axis=1, keepdims=True)
        pull *= np.where(np.isin(joints, list(direct)), 1e-3, 1)
        places = pull.argmax(axis=1)
        for row, column in zip(*linear_sum_assignment(pull, maximize=True), strict=True):
            places[row] = column if pull[row, column] > 1e-2 else places[row]
        pairs = zip(others, places, strict=True)
        found += [Motor(joints[place], a, float(ratios[a, place])) for a, place in pairs]
    return sorted(found, key=lambda motor: motor[:2])


def driven_joints(model: mujoco.MjModel) -> list[str]:
    """The name of the joint of each actuator that sits on one, in the actuators' order."""
    joints = model.actuator_trnid[np.isin(model.actuator_trntype, DIRECT), 0]
    return [model.joint(joint).name for joint in joints]


def check_motor_order(model: mujoco.MjModel, motors: Sequence[object]) -> None:
    """Refuse an `export.motors` that does not name each joint with an actuator exactly once."""
    driven, named = driven_joints(model), [motor for motor in motors if isinstance(motor, str)]
    for name in named:
        if name not in driven:
            raise UserError(f"export.motors: no motor drives a '{name}'. {suggest(name, driven)}")
        if named.count(name) > 1:
            raise UserError(f"export.motors names '{name}' twice. Give each joint one motor.")
    if missing := [name for name in driven if name not in named]:
        raise UserError(
            f"export.motors lacks {some(missing)}. List every joint that has a motor, also those "
            "that only hold a pose."
        )


def moments(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """(nu, nv): the moment arms, or each actuator's change of length per degree of freedom."""
    dense = np.zeros((model.nu, model.nv))
    layout = data.moment_rownnz, data.moment_rowadr, data.moment_colind
    mujoco.mju_sparse2dense(dense, data.actuator_moment, *layout)
    return np.where(np.abs(dense) > 1e-9, dense, 0)


def servo_gains(model: mujoco.MjModel, actuators: int | slice | np.ndarray) -> tuple[Any, Any]:
    """The stiffness kp and the damping kd of one actuator or several, per unit of its length.

    A position servo's force is `kp * (ctrl - length) - kd * velocity`. A torque motor has zeros.
    """
    return -model.actuator_biasprm[actuators, 1], -model.actuator_biasprm[actuators, 2]


def is_servo(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether the actuator is a position servo: its ctrl is a target for its joint or length."""
    gain, (kp, _) = model.actuator_gainprm[actuator, 0], servo_gains(model, actuator)
    affine = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    geared = model.actuator_trntype[actuator] in DIRECT and model.actuator_gear[actuator, 0] != 1
    plain = not geared and not model.actuator_actnum[actuator]
    return bool(affine and plain and gain > 0 and np.isclose(gain, kp))


def force_range(model: mujoco.MjModel, actuator: int) -> np.ndarray:
    """The least and the most force of an actuator, in its own units. Either may be infinite."""
    ranges = [np.array([-np.inf, np.inf])]
    if model.actuator_forcelimited[actuator]:
        ranges.append(model.actuator_forcerange[actuator])
    if model.actuator_ctrllimited[actuator] and not model.actuator_biastype[actuator]:
        ranges.append(
            np.sort(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[actuator])
        )
    return np.array([max(low for low, _ in ranges), min(high for _, high in ranges)])


def effort_limit(model: mujoco.MjModel, joint: int, actuator: int) -> float:
    """A motor's largest torque or force in N m or N, or infinity if it has no limit.

    That is at the joint, or for a tendon, at the actuator. `actuator` is -1 if the joint has none.
    """
    own = np.inf
    if actuator >= 0:
        own = np.abs(force_range(model, actuator)).max()
        if model.actuator_trntype[actuator] not in DIRECT:
            return float(own)
        own *= abs(model.actuator_gear[actuator, 0])
    limited = model.jnt_actfrclimited[joint]
    return float(min(own, np.abs(model.jnt_actfrcrange[joint]).max() if limited else np.inf))


def effective_inertia(model: mujoco.MjModel, data: mujoco.MjData, dof: int) -> float:
    """The effective inertia of a degree of freedom while all other joints are free."""
    return 1 / geometry.inverse_inertia(model, data, np.eye(model.nv)[[dof]])[0]


def _has_length(model: mujoco.MjModel, actuator: int) -> bool:
    kind = model.actuator_trntype[actuator]
    if kind == int(Transmission.mjTRN_SITE):  # without a second site it is a thruster
        return model.actuator_trnid[actuator, 1] >= 0
    return kind in (int(Transmission.mjTRN_TENDON), int(Transmission.mjTRN_SLIDERCRANK))
