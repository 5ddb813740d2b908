"""The default pose: from a keyframe and the config, or for an arm, from its shape."""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.names import by_name, matching, names_of


def find_keyframe(model: mujoco.MjModel, wanted: str | None) -> int | None:
    """The id of the keyframe `wanted`, else of one named home* or stand*, else of the first."""
    keys = names_of(model, "key")
    if wanted:
        return keys.index(matching([wanted], keys, "robot.keyframe")[0])
    usual = [index for index, name in enumerate(keys) if name.lower().startswith(("home", "stand"))]
    return (usual or [0])[0] if keys else None


def inside_limits(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """A copy of `qpos` in which each joint that is outside its range is at the range's middle."""
    qpos = qpos.copy()
    for joint in np.flatnonzero(model.jnt_limited).tolist():
        low, high = model.jnt_range[joint]
        address = model.jnt_qposadr[joint]
        if geometry.is_scalar(model, joint) and not low <= qpos[address] <= high:
            qpos[address] = (low + high) / 2
    return qpos


def with_overrides(model: mujoco.MjModel, qpos: np.ndarray, config: RobotConfig) -> np.ndarray:
    """A copy of `qpos` with the joint positions of `robot.default_pose`."""
    qpos = qpos.copy()
    names = [model.joint(joint).name for joint in geometry.scalar_joints(model)]
    for name, value in by_name(config.default_pose, names, "robot.default_pose").items():
        joint = model.joint(name)
        if joint.limited[0] and not joint.range[0] - 1e-3 <= value <= joint.range[1] + 1e-3:
            raise UserError(f"robot.default_pose: {value} is outside {name}'s range {joint.range}.")
        qpos[joint.qposadr[0]] = value
    return qpos


def ready_to_reach(
    model: mujoco.MjModel, qpos: np.ndarray, hand: int, point: np.ndarray
) -> np.ndarray:
    """An arm's default qpos, by random search: hand in front, far from singular, few contacts."""
    joints = geometry.joints_to(model, hand)
    addresses, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    low, high = geometry.limits(model, joints)
    middle, half = (low + high) / 2, np.minimum((high - low) / 2, np.pi)
    data = geometry.posed(model, qpos)
    root = data.xanchor[joints[0]].copy()
    length = np.linalg.norm(np.diff(data.xanchor[joints], axis=0), axis=1).sum() + 1e-6
    goal = root + length * np.array([0.55, 0, 0.35])
    jacobian = np.zeros((3, model.nv))

    def cost(offsets: np.ndarray) -> float:
        data.qpos[addresses] = middle + half * offsets
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        tip = geometry.to_world(data, hand, point)
        mujoco.mj_jac(model, data, jacobian, None, tip, hand)
        manipulability = np.linalg.svd(jacobian[:, dofs], compute_uv=False)[-1]
        sag = max(0, root[2] - data.xanchor[joints, 2].min())
        return float(
            (np.linalg.norm(tip - goal) + 3 * sag - manipulability) / length
            + 0.2 * offsets @ offsets
        )

    samples = np.random.default_rng(0).uniform(-0.7, 0.7, (4000, len(joints)))
    poses = []
    for offsets in sorted(samples, key=cost)[:20]:
        data.qpos[addresses] = np.round(middle + half * offsets, 2)
        mujoco.mj_fwdPosition(model, data)
        poses.append((data.ncon, data.qpos.copy()))
    return min(poses, key=lambda pose: pose[0])[1]
