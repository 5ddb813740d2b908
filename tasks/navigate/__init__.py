"""Terms for walking to a goal among upright pillars, which are mocap entities of `task.scene`."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range, uniform
from rlpipe.env.state import State
from rlpipe.env.terms import at_episode_end
from rlpipe.errors import UserError
from rlpipe.scene.scene import Scene

PREFIX = "pillar"  # of the obstacles' names
TRIES = 8  # candidate goals per draw; the first that is clear of the pillars is taken
GOAL_ROOM = 0.5  # m between a goal and any pillar


def pillars_of(scene: Scene) -> tuple[list[str], np.ndarray]:
    """The pillars' names, and their radii in m."""
    model = scene.model
    bodies = [model.body(body).name for body in np.flatnonzero(model.body_mocapid >= 0)]
    if not (names := [name for name in bodies if name.startswith(PREFIX)]):
        raise UserError(f"task.scene has no entity {PREFIX}_... with `motion: mocap`.")
    return names, np.array([model.geom(name).size[0] for name in names], np.float32)


def _pillars(state: State) -> tuple[jax.Array, np.ndarray]:
    """The pillars' x and y (pillars, 2) and their radii, in m."""
    names, radii = pillars_of(state.scene)
    rows = [state.scene.model.body(name).mocapid[0] for name in names]
    return state.field("mocap_pos")[np.array(rows), :2], radii


def scatter_pillars(state: State, key: jax.Array, ahead: Range, aside: Range) -> State:
    """A reset event that puts each pillar somewhere in these ranges of x and y, in m."""
    names, _ = pillars_of(state.scene)
    low, high = jnp.array([ahead, aside], jnp.float32).T
    for name, place in zip(names, uniform(key, (low, high), (len(names), 2)), strict=True):
        state = state.with_mocap(name, jnp.append(place, state.scene.model.body(name).pos[2]))
    return state


def goal_command(state: State, key: jax.Array, distance: Range, bearing: Range) -> jax.Array:
    """A goal's x and y in m, world frame, at a distance and a bearing in rad from the origin."""
    low, high = jnp.array([distance, bearing], jnp.float32).T
    far, angle = uniform(key, (low, high), (TRIES, 2)).T
    goals, (places, radii) = (
        far[:, None] * jnp.column_stack([jnp.cos(angle), jnp.sin(angle)]),
        _pillars(state),
    )
    room = (jnp.linalg.norm(goals[:, None] - places, axis=-1) - radii).min(axis=1)
    return goals[jnp.argmax(jnp.minimum(room, GOAL_ROOM))]


goal_command.labels = ("x (m)", "y (m)")  # type: ignore[attr-defined]


def goal_offset(state: State) -> jax.Array:
    """(2,): the offset from the base to the goal in m, heading frame."""
    return kinematics.heading(state.base_quat) @ (state.commands["goal"] - state.base_pos[:2])


def goal_distance(state: State) -> jax.Array:
    """The horizontal distance from the base to the goal, in m."""
    return jnp.linalg.norm(state.commands["goal"] - state.base_pos[:2])


def pillar_scan(state: State, rays: int, reach: float) -> jax.Array:
    """(rays,): a planar lidar's distances in m up to `reach`, anticlockwise from ahead."""
    (places, radii), angles = _pillars(state), 2 * np.pi * np.arange(rays) / rays
    local = (places - state.base_pos[:2]) @ kinematics.heading(state.base_quat).T
    along = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32) @ local.T
    half_chord = radii**2 - (jnp.sum(local**2, axis=1) - along**2)  # squared
    hits = along - jnp.sqrt(jnp.maximum(half_chord, 0))
    return jnp.clip(jnp.where((half_chord > 0) & (along > 0), hits, reach).min(axis=1), 0, reach)


def progress(state: State) -> jax.Array:
    """The base's speed towards the goal, in m/s."""
    way, start = state.commands["goal"] - state.base_pos[:2], state.robot.root[1]
    return state.qvel[start : start + 2] @ way / (jnp.linalg.norm(way) + 1e-6)


def crowding(state: State, room: float) -> jax.Array:
    """How far the base is within `room` m of the nearest pillar's surface, as a share of that."""
    places, radii = _pillars(state)
    gap = (jnp.linalg.norm(places - state.base_pos[:2], axis=1) - radii).min()
    return jnp.maximum(1 - gap / room, 0)


def at_goal(state: State, radius: float) -> jax.Array:
    """Whether the base is within `radius` m of the goal."""
    return goal_distance(state) < radius


@at_episode_end
def success(state: State, radius: float) -> jax.Array:
    """Whether an episode ends within `radius` m of the goal."""
    return at_goal(state, radius)


def goal_disc(state: State, radius: float) -> jax.Array:
    """A marker disc on the goal."""
    return jnp.append(state.commands["goal"], jnp.array([0.005, radius]))
