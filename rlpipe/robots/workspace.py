"""Sampling the positions that an arm's tool can reach."""

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.robot import Robot


def reachable_points(robot: Robot, moved: np.ndarray, spread: float, poses: int) -> np.ndarray:
    """(points, 3): the tool's world positions in m, in random poses that add no contact.

    The joints in the mask `moved` are drawn within `spread` rad of the default pose, `poses` times.
    The other joints keep that pose.
    """
    model = robot.model
    data = geometry.at_home(model)
    contacts_at_home, hand, points = data.ncon, data.body(robot.info.hand), []
    low, high = geometry.limits(model, robot.joint_ids[moved].tolist())
    low = np.maximum(robot.default_pose[moved] - spread, low)
    high = np.minimum(robot.default_pose[moved] + spread, high)
    for angles in np.random.default_rng(0).uniform(low, high, (poses, len(low))):
        data.qpos[robot.qpos_ids[moved]] = angles
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if data.ncon <= contacts_at_home:
            points.append(geometry.to_world(data, hand.id, np.array(robot.info.tip)))
    return np.array(points)
