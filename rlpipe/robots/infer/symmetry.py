"""Left-right symmetry, found from where joints and feet are in the default pose."""

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import Motor, moments

REFLECT = np.array([1.0, -1.0, 1.0])
TOLERANCE_M = 0.01


def mirror_motors(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, driven: list[Motor]
) -> list[tuple[int, int]] | None:
    """`mirror_joints` for the motors' joints, or None if their tendons do not mirror likewise."""
    joints = [motor.joint for motor in driven]
    images = mirror_joints(model, data, base, joints)
    if images is None or not any(motor.ratio for motor in driven):
        return images
    order, signs = np.array(images).T
    pulls = moments(model, data)[np.ix_([m.actuator for m in driven], model.jnt_dofadr[joints])]
    mirrored = pulls[np.ix_(order, order)] * np.outer(signs, signs)
    return images if np.allclose(pulls, mirrored, rtol=0.02, atol=1e-6) else None


def mirror_joints(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, joints: list[int]
) -> list[tuple[int, int]] | None:
    """For each joint, its mirror image's index in `joints` and their sign. None if asymmetric."""
    anchors = geometry.to_local(data, base, data.xanchor[joints])
    axes = data.xaxis[joints] @ data.xmat[base].reshape(3, 3)
    hinge = model.jnt_type[joints] == int(geometry.Joint.mjJNT_HINGE)
    images = []
    for anchor, axis, turns in zip(anchors, axes, hinge, strict=True):
        alignment = axes @ (axis * REFLECT * (-1 if turns else 1))
        near = np.linalg.norm(anchors - anchor * REFLECT, axis=1) < TOLERANCE_M
        twins = np.flatnonzero(near & (np.abs(alignment) > 0.98))
        if len(twins) != 1:
            return None
        images.append((int(twins[0]), int(np.sign(alignment[twins[0]]))))
    return images


def mirror_points(points: np.ndarray) -> list[int]:
    """For each point, the index of the one nearest to its mirror image."""
    return np.linalg.norm(points[:, None] * REFLECT - points, axis=-1).argmin(axis=1).tolist()
