"""Terms for picking the object up, and holding it at a goal in the air."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.events import Range, uniform
from rlpipe.env.state import State
from rlpipe.env.terms import at_episode_end, fills_ranges
from rlpipe.errors import UserError
from rlpipe.scene.scene import Scene
from rlpipe.tasks import objects

USUAL_HEIGHTS_M = (0.05, 0.3)
BETWEEN_M = (0.015, 0.025)  # from tool to object: `readiness` turns from closing to opening here


def _goal_heights(scene: Scene, height: Range | None = None) -> dict[str, Range]:
    """The goals' range of heights. Null is `USUAL_HEIGHTS_M`, as far as the workspace reaches."""
    if not (space := scene.robots[0].info.workspace):
        raise UserError("it is for an arm at a table. Set task.table=true.")
    top = round(space.high[2] - space.low[2], 3)
    if height is None:
        height = [min(USUAL_HEIGHTS_M[0], round(0.85 * top, 3)), min(USUAL_HEIGHTS_M[1], top)]
    if isinstance(height, list) and height[1] > top:
        raise UserError(
            f"height: this arm points its tool down only up to {top} m above its table. Lower it, "
            "or set it to null."
        )
    return {"height": height}


@fills_ranges(_goal_heights)
def goal_in_air(state: State, key: jax.Array, height: Range | None = None) -> jax.Array:
    """A command that draws a point above the workspace, `height` m over the table."""
    (low, high), height = objects.workspace(state), _goal_heights(state.scene, height)["height"]
    bounds = jnp.append(low[:2], low[2] + height[0]), jnp.append(high[:2], low[2] + height[1])
    return uniform(key, bounds, (3,))  # type: ignore[arg-type]


def opening(state: State) -> jax.Array:
    """The distance between the fingers' pads, in m."""
    assert state.robot.info.gripper
    names, points = zip(*state.robot.info.gripper.pads, strict=True)
    one, other = state.bodies(list(names)).shifted(np.array(points, np.float32)).pos
    return jnp.sum((one - other) * objects.tool_axes(state)[1])


def object_yaw(state: State) -> jax.Array:
    """The object's yaw from the direction in which the fingers close; see `objects.yaw_from`."""
    return objects.yaw_from(state, objects.tool_axes(state)[1])


def grasped(state: State) -> jax.Array:
    """Whether both fingers squeeze the object, each from its own side, with half of its weight."""
    model = state.scene.model
    least = model.body(objects.OBJECT).subtreemass[0] * np.linalg.norm(model.opt.gravity) / 2
    outwards = jnp.sum(state.contact("grip").force * objects.tool_axes(state)[1], axis=1)
    return (outwards[0] > least) & (outwards[1] < -least)


def approach(state: State, width: float) -> jax.Array:
    """A reward from 0 to 1 for bringing the tool down onto the object from above."""
    clearance = float(objects.half_sizes(state.scene).max()) + 0.03
    distance = objects.from_above(objects.object_offset(state), clearance)
    return objects.closeness(distance, width)


def squareness(state: State) -> jax.Array:
    """A reward up to 1 for aligning the fingers with the object's faces and its narrow side."""
    yaw = object_yaw(state)
    return jnp.where(grasped(state), 1, (1 + yaw[2]) / 2 - jnp.maximum(yaw[0], 0))


def twisting(state: State) -> jax.Array:
    """The tool's angular speed in rad/s while it holds the object."""
    return grasped(state) * jnp.linalg.norm(state.tip.ang_vel)


def readiness(state: State) -> jax.Array:
    """A reward up to 1 for an open gripper far from the object, and up to 2 for closing on it."""
    assert state.robot.info.gripper
    share = opening(state) / state.robot.info.gripper.width
    distance = jnp.linalg.norm(objects.object_offset(state))
    around = 1 - jnp.clip((distance - BETWEEN_M[0]) / np.ptp(BETWEEN_M), 0, 1)
    return jnp.where(grasped(state), 2, around * (2 - share) + (1 - around) * share)


def carry(state: State, width: float) -> jax.Array:
    """A reward for bringing the object near the goal while it is held, so a throw earns nothing."""
    return grasped(state) * objects.closeness(objects.goal_distance(state), width)


def progress(state: State, fastest: float) -> jax.Array:
    """The held object's speed towards the goal, as a share of `fastest` m/s, and at most 1."""
    offset = objects.goal_offset(state)
    direction = offset / jnp.maximum(jnp.linalg.norm(offset), 0.05)
    speed = jnp.sum(objects.object_velocity(state) * direction)
    return grasped(state) * jnp.minimum(speed / fastest, 1)


@at_episode_end
def success(state: State, within: float) -> jax.Array:
    """Whether the object is held, `within` m of the goal."""
    return grasped(state) & (objects.goal_distance(state) < within)
