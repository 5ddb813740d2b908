"""Terms for moving an arm's end effector to commanded points."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.robots.robot import Robot
from rlpipe.robots.workspace import reachable_points

TARGETS = 2048


def reachable_point(state: State, key: jax.Array, spread: float) -> jax.Array:
    """A command that draws a tip position, with each joint within `spread` rad of its default."""
    points = jnp.asarray(_reachable_points(state.robot, spread))
    return points[jax.random.randint(key, (), 0, len(points))]


@cache
def _reachable_points(robot: Robot, spread: float) -> np.ndarray:
    points = reachable_points(robot, np.ones(len(robot.joints), bool), spread, TARGETS)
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
