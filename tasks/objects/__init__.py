"""Terms for an arm that moves the free body `object` on a table to the command `goal`."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range, uniform
from rlpipe.env.kinematics import Motion
from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.scene.scene import Scene

OBJECT = "object"


def motion(state: State) -> Motion:
    """The object's pose and velocity, world frame."""
    joint = state.scene.model.joint(f"{OBJECT}_free")
    qpos, qvel = state.qpos[joint.qposadr[0] :], state.qvel[joint.dofadr[0] :]
    return Motion(qpos[:3], qpos[3:7], qvel[:3], kinematics.rotate(qpos[3:7], qvel[3:6]))


@cache
def _parts(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The object's bodies and its colliders."""
    bodies = geometry.subtree(scene.model, scene.model.body(OBJECT).id)
    return np.array(bodies), np.array(geometry.colliders(scene.model, bodies))


@cache
def half_sizes(scene: Scene) -> np.ndarray:
    """(3,): the object's half extents in m along its own axes, in the nominal model."""
    return geometry.half_sizes(scene.model, scene.model.body(OBJECT).id).astype(np.float32)


def workspace(state: State) -> tuple[np.ndarray, np.ndarray]:
    """The workspace's lowest and highest corner in m, world frame."""
    if not (space := state.robot.info.workspace):
        raise UserError("it is for an arm at a table. Set task.table=true.")
    return np.array(space.low, np.float32), np.array(space.high, np.float32)


def vary(
    state: State,
    key: jax.Array,
    size: Range | None = None,
    mass: Range | None = None,
    friction: Range | None = None,
) -> State:
    """Scale the object's size, mass and friction, each by one factor. Its inertia follows."""
    model, (bodies, geoms) = state.scene.model, _parts(state.scene)
    if size is not None and (model.geom_dataid[geoms] >= 0).any():
        raise UserError("size: the engines cannot resize a mesh. Vary mass and friction alone.")
    larger, heavier, rougher = (
        jnp.ones(()) if bounds is None else uniform(own, bounds)
        for bounds, own in zip((size, mass, friction), jax.random.split(key, 3), strict=True)
    )
    factors: dict[str, tuple[np.ndarray, jax.Array]] = {}
    if size is not None:
        factors |= {"geom_size": (geoms, larger), "geom_pos": (geoms, larger)}
        factors |= {"body_ipos": (bodies, larger), "body_pos": (bodies[1:], larger)}
        state = state.remember("object_growth", larger - 1)
    if size is not None or mass is not None:
        factors |= {"body_mass": (bodies, heavier), "body_inertia": (bodies, heavier * larger**2)}
    if friction is not None:
        factors["geom_friction"] = geoms, rougher
    for name, (rows, factor) in factors.items():
        state = state.with_field(name, state.field(name).at[rows].multiply(factor))
    return state


def scatter(state: State, key: jax.Array) -> State:
    """Put the object at a random place of the workspace, with a random yaw."""
    (low, high), start = workspace(state), state.scene.model.joint(f"{OBJECT}_free").qposadr[0]
    draws, home = jax.random.uniform(key, (3,)), motion(state)
    height = low[2] + (home.pos[2] - low[2]) * (1 + state.recall("object_growth"))
    pos = jnp.append(low[:2] + draws[:2] * (high - low)[:2], height)
    quat = kinematics.multiply(
        kinematics.axis_angle(jnp.array([0.0, 0, 1]), 2 * np.pi * draws[2]), home.quat
    )
    return state.with_physics(qpos=state.qpos.at[start : start + 7].set(jnp.append(pos, quat)))


def tool_pos(state: State) -> jax.Array:
    """The tool point's position in m, world frame."""
    return state.tip.pos


def tool_axes(state: State) -> jax.Array:
    """(2, 3): the directions in which the tool points and its fingers close, world frame."""
    return kinematics.rotate(state.tip.quat, jnp.array(state.robot.info.tool_axes))


def object_offset(state: State) -> jax.Array:
    """The offset from the tool to the object in m, world frame."""
    return motion(state).pos - state.tip.pos


def goal_offset(state: State) -> jax.Array:
    """The offset from the object to the goal in m, world frame."""
    return state.commands["goal"] - motion(state).pos


def goal_from_tool(state: State) -> jax.Array:
    """The offset from the tool to the goal in m, world frame."""
    return state.commands["goal"] - state.tip.pos


def object_velocity(state: State) -> jax.Array:
    """The object's linear velocity in m/s, world frame."""
    return motion(state).lin_vel


def goal_distance(state: State) -> jax.Array:
    """The distance from the object to the goal, in m."""
    return jnp.linalg.norm(goal_offset(state))


def object_axes(state: State) -> jax.Array:
    """(3, 3): the object's axes as rows, world frame."""
    return kinematics.rotate(motion(state).quat, jnp.eye(3))


def yaw_from(state: State, direction: jax.Array) -> jax.Array:
    """(4,): cosine and sine of 2 and 4 times the object's yaw from a horizontal unit vector.

    They are sums over the object's axes, the first pair weighted by the axes' lengths. So poses of
    a box that look alike give the same numbers, whichever face it lies on.
    """
    axes, sizes = object_axes(state), half_sizes(state.scene)
    along = axes[:, 0] * direction[0] + axes[:, 1] * direction[1]
    beside = axes[:, 1] * direction[0] - axes[:, 0] * direction[1]
    twice = jnp.stack([along**2 - beside**2, 2 * along * beside])
    four_times = jnp.stack([twice[0] ** 2 - twice[1] ** 2, 2 * twice[0] * twice[1]])
    return jnp.append(
        jnp.sum(twice * (sizes - sizes.min()) / sizes.max(), 1), four_times.sum(1) / 2
    )


def from_above(offset: jax.Array, clearance: float) -> jax.Array:
    """The length in m of a path to `offset` that stays up to `clearance` m high until above it."""
    level = jnp.linalg.norm(offset[:2])
    return level + jnp.abs(offset[2] + jnp.clip(2 * (level - 0.01), 0, clearance))


def closeness(distance: jax.Array, width: float) -> jax.Array:
    """A kernel from 1 to 0, with a slope both within `width` and far beyond it."""
    return (jnp.exp(-distance / width) + jnp.exp(-distance / (6 * width))) / 2


def pressing(state: State, contact: str, scale: float) -> jax.Array:
    """A declared contact's force, squashed to [0, 1) by tanh(force / `scale` N)."""
    return jnp.tanh(jnp.linalg.norm(state.contact(contact).force) / scale)


def off_table(state: State) -> jax.Array:
    """Whether the object is past the table's edge. The physics has an endless plane for its top."""
    table = state.scene.model.geom(state.scene.ground)
    return jnp.any(jnp.abs(motion(state).pos[:2] - table.pos[:2]) > table.size[:2])
