"""Terms for pushing the object to a goal on the table."""

import jax
import jax.numpy as jnp

from rlpipe.env.events import uniform
from rlpipe.env.state import State
from rlpipe.env.terms import at_episode_end
from rlpipe.tasks import objects

DRAWS = 8  # candidate positions for each goal
GAP_M = 0.02  # between the object and the tool's point, when it is about to push


def goal_on_table(state: State, key: jax.Array, apart: float) -> jax.Array:
    """A command that draws a goal in the workspace, at least `apart` m away if any draw is."""
    (low, high), pos = objects.workspace(state), objects.motion(state).pos
    places = uniform(key, (low[:2], high[:2]), (DRAWS, 2))  # type: ignore[arg-type]
    distances = jnp.minimum(jnp.linalg.norm(places - pos[:2], axis=1), apart)
    return jnp.append(places[distances.argmax()], pos[2])


def goal_direction(state: State) -> jax.Array:
    """A horizontal unit vector from the object to the goal, world frame. It fades within 1 cm."""
    offset = objects.goal_offset(state)[:2]
    return offset / jnp.maximum(jnp.linalg.norm(offset), 0.01)


def object_yaw(state: State) -> jax.Array:
    """The object's yaw from the world's x axis; see `objects.yaw_from`."""
    return objects.yaw_from(state, jnp.array([1.0, 0]))


def behind(state: State, width: float, within: float) -> jax.Array:
    """A reward for moving the tool over the object to its far side from the goal.

    It is 1 once the object is `within` m of the goal.
    """
    half = objects.half_sizes(state.scene)
    back = goal_direction(state) * (half[:2].max() + GAP_M / 2)
    offset = objects.object_offset(state) - jnp.append(back, 0)
    level = jnp.linalg.norm(offset[:2])
    rise = jnp.clip(2 * (level - 1.5 * GAP_M), 0, half[2] + 2 * GAP_M)
    near = objects.closeness(level + jnp.abs(offset[2] + rise), width)
    return jnp.where(objects.goal_distance(state) < within, 1, near)


def progress(state: State, fastest: float) -> jax.Array:
    """The object's speed towards the goal as a share of `fastest` m/s. It falls again beyond 1."""
    speed = jnp.sum(objects.object_velocity(state)[:2] * goal_direction(state)) / fastest
    return jnp.minimum(speed, 2 - speed)


def placed(state: State, width: float) -> jax.Array:
    """A reward from 0 to 1 as the object comes near the goal."""
    return objects.closeness(objects.goal_distance(state), width)


def tumbling(state: State) -> jax.Array:
    """The object's roll and pitch rate in rad/s. Without this penalty, rolling it would pay too."""
    return jnp.minimum(jnp.linalg.norm(objects.motion(state).ang_vel[:2]), 10)


@at_episode_end
def success(state: State, within: float) -> jax.Array:
    """Whether the object lies `within` m of the goal."""
    return objects.goal_distance(state) < within
