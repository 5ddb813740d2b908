"""Which motor of the real robot drives which joint. A map is known or given, and never guessed."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.schema import HeldMotor
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import driven_joints

Motors = Sequence[str | HeldMotor | None]
X, Y, Z = np.eye(3)
TOLERANCE_M, LEAST_COSINE = 0.003, 0.9  # G1's hips and shoulders lean by up to 16 degrees


class MotorMap(NamedTuple):
    """For each motor number: its joint, a held pose if the model lacks it, or None if unused."""

    motors: Motors
    source: str  # ends the sentence "The motors are numbered as ..."


class SdkJoint(NamedTuple):
    """A joint of a known robot, in the base's frame while all joints are at zero."""

    axis: np.ndarray
    anchor: tuple[float, float, float] | None  # m; None above the legs, where revisions differ
    reach: tuple[float, float, float] | None = None  # direction to the last link's centre of mass


def _quadruped(hip_x: float, hip_y: float, thigh_y: float) -> dict[str, SdkJoint]:
    joints = {}
    for leg, (x, y) in {"FR": (1, -1), "FL": (1, 1), "RR": (-1, -1), "RL": (-1, 1)}.items():
        joints[f"{leg}_hip_joint"] = SdkJoint(X, (x * hip_x, y * hip_y, 0))
        joints[f"{leg}_thigh_joint"] = SdkJoint(Y, (x * hip_x, y * thigh_y, 0))
        joints[f"{leg}_calf_joint"] = SdkJoint(Y, (x * hip_x, y * thigh_y, -0.213), (0, 0, -1))
    return joints


def _g1() -> dict[str, SdkJoint]:
    leg = {
        "hip_pitch": (Y, (0, 0.0645, -0.1027)),
        "hip_roll": (X, (0, 0.1165, -0.1332)),
        "hip_yaw": (Z, (0.0462, 0.1165, -0.251)),
        "knee": (Y, (0, 0.1186, -0.4393)),
        "ankle_pitch": (Y, (0, 0.1185, -0.7393)),
        "ankle_roll": (X, (0, 0.1185, -0.7569)),
    }
    foot = {"ankle_roll": (0.85, 0.0, -0.527)}
    waist = {"waist_yaw": Z, "waist_roll": X, "waist_pitch": Y}
    arm = {"shoulder_pitch": Y, "shoulder_roll": X, "shoulder_yaw": Z, "elbow": Y}
    arm |= {"wrist_roll": X, "wrist_pitch": Y, "wrist_yaw": Z}
    sides = {"left": 1, "right": -1}
    joints = {
        f"{side}_{part}_joint": SdkJoint(axis, (x, sign * y, z), foot.get(part))
        for side, sign in sides.items()
        for part, (axis, (x, y, z)) in leg.items()
    }
    upper = waist | {f"{side}_{part}": axis for side in sides for part, axis in arm.items()}
    return joints | {f"{part}_joint": SdkJoint(axis, None) for part, axis in upper.items()}


# The joints, in the order of the SDK's motors. Other robots have the same names in other orders.
KNOWN = {
    "Go1": _quadruped(0.1881, 0.04675, 0.12675),
    "Go2": _quadruped(0.1934, 0.0465, 0.142),
    "G1": _g1(),
}
# kp and kd of the joints that a model of G1 leaves out. Unitree's own walking policy has these.
WAIST_GAINS, ARM_GAINS = (200, 5), (40, 1)
# The rotation about x, in rad, that these links of G1 have at a joint angle of zero.
MOUNTED = {"left_shoulder_roll_joint": -0.27925, "right_shoulder_roll_joint": 0.27925}


def known_map(model: mujoco.MjModel, base: int) -> MotorMap | None:
    """The map of the known robot whose joint names, axes and leg lengths the model has, if any."""
    driven = driven_joints(model)
    for kind, joints in KNOWN.items():
        legs = {name for name, joint in joints.items() if joint.anchor}
        if legs <= set(driven) <= set(joints) and _is_built_like(model, base, joints):
            motors = [name if name in driven else _held(model, name, joints) for name in joints]
            return MotorMap(motors, f"in the SDK of Unitree's {kind}")
    return None


def _is_built_like(model: mujoco.MjModel, base: int, joints: dict[str, SdkJoint]) -> bool:
    names, qpos = driven_joints(model), model.qpos0.copy()
    ids = [model.joint(name).id for name in names]
    qpos[model.jnt_qposadr[ids]] = 0
    data = geometry.posed(model, qpos)
    frame = data.xmat[base].reshape(3, 3)

    def fits(known: SdkJoint, joint: int) -> bool:
        anchor, body = geometry.to_local(data, base, data.xanchor[joint]), model.jnt_bodyid[joint]
        if known.anchor and np.abs(anchor - known.anchor).max() > TOLERANCE_M:
            return False
        if known.reach:  # the last joint's zero shows only in the pose of its link
            reach = geometry.to_local(data, base, data.subtree_com[body]) - anchor
            askew = reach @ known.reach < 0.98 * np.linalg.norm(reach)
            if askew or not np.allclose(data.xmat[body], data.xmat[base], atol=0.02):
                return False
        return bool(data.xaxis[joint] @ frame @ known.axis > LEAST_COSINE)

    return all(fits(joints[name], joint) for name, joint in zip(names, ids, strict=True))


def _held(model: mujoco.MjModel, name: str, joints: dict[str, SdkJoint]) -> HeldMotor:
    """How to hold a G1 joint that the model lacks: at its link's fixed angle, or else at zero."""
    link = "torso_link" if name == "waist_pitch_joint" else name.replace("_joint", "_link")
    body, angle = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, link), 0.0
    if body >= 0:
        quat = model.body_quat[body] * np.copysign(1, model.body_quat[body, 0])
        angle = 2 * np.arctan2(quat[1:] @ joints[name].axis, quat[0]) - MOUNTED.get(name, 0)
    kp, kd = WAIST_GAINS if name.startswith("waist") else ARM_GAINS
    return HeldMotor(kp=kp, kd=kd, pos=round(float(angle), 3) + 0)
