"""Terms for moving an arm's end effector to commanded points."""

from functools import cache

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.robot import Robot

TARGETS = 2048


def reachable_point(state: State, key: jax.Array, spread: float) -> jax.Array:
    """A command that draws a tip position, with each joint within `spread` rad of its default."""
    points = jnp.asarray(_reachable_points(state.robot, spread))
    return points[jax.random.randint(key, (), 0, len(points))]


@cache
def _reachable_points(robot: Robot, spread: float) -> np.ndarray:
    model, rng = robot.model, np.random.default_rng(0)
    data = geometry.posed(model, model.key("home").qpos)
    contacts_at_home = data.ncon
    low, high = geometry.limits(model, robot.joint_ids.tolist())
    low = np.maximum(robot.default_pose - spread, low)
    high = np.minimum(robot.default_pose + spread, high)
    hand, points = data.body(robot.info.hand), []
    for angles in rng.uniform(low, high, (TARGETS, len(low))):
        data.qpos[robot.qpos_ids] = angles
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if data.ncon <= contacts_at_home:
            points.append(hand.xpos + hand.xmat.reshape(3, 3) @ robot.info.tip)
    if len(points) < TARGETS / 20:
        raise UserError(
            "nearly every pose around the default one collides. Set robot.default_pose to one "
            "with more room, or robot.collisions=floor."
        )
    return np.array(points, np.float32)


def target_offset(state: State) -> jax.Array:
    """The offset from the tip to the target in m, world frame."""
    return state.commands["target"] - state.tip.pos


def distance(state: State) -> jax.Array:
    """The distance from the tip to the target, in m."""
    return jnp.linalg.norm(target_offset(state))


def closeness(state: State, width: float) -> jax.Array:
    """The reward exp(-distance / `width`)."""
    return jnp.exp(-distance(state) / width)


def final_distance(state: State, every_s: float, last_s: float) -> jax.Array:
    """A metric whose mean is the mean distance in m during the last `last_s` of each target."""
    period, window = (max(1, round(span / state.scene.control_dt)) for span in (every_s, last_s))
    return distance(state) * ((state.step - 1) % period >= period - window) * period / window
