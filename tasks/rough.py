"""Terms for uneven ground: height scans, and the curriculum over a terrain's levels."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range
from rlpipe.env.state import State

SCAN_LIMIT_M = 1.0  # scanned heights are clipped to this magnitude
EDGE_M = 0.7  # see `off_map`


def height_scan(state: State, points: int = 7, spacing: float = 0.15) -> jax.Array:
    """The ground's height in m on a square grid around the base, relative to level ground.

    The grid turns with the heading. Its rows run from right to left, each from back to front.
    """
    ahead, left = kinematics.heading(state.base_quat)
    offsets = (np.arange(points, dtype=np.float32) - (points - 1) / 2) * spacing
    grid = state.base_pos[:2] + offsets[:, None, None] * left + offsets[None, :, None] * ahead
    heights = state.ground_height(grid) - state.base_pos[2] + state.robot.info.height
    return jnp.clip(heights, -SCAN_LIMIT_M, SCAN_LIMIT_M)


def foot_scan(state: State, points: list[list[float]]) -> jax.Array:
    """(feet, points): the ground's height in m above each sole, at points around that foot.

    A point is [ahead, outward] in m, along the heading and away from the robot's midline.
    """
    (ahead, left), soles = kinematics.heading(state.base_quat), state.feet.pos[:, None]
    along, outward = np.array(points, np.float32).T[..., None]
    sides = np.sign(state.robot.footprint[:, 1])[:, None, None]
    heights = state.ground_height(soles[..., :2] + along * ahead + sides * outward * left)
    return jnp.clip(heights - soles[..., 2], -SCAN_LIMIT_M, SCAN_LIMIT_M)


def stubbing(state: State, reach: float) -> jax.Array:
    """The share of feet that are within `reach` m of a riser, in the commanded direction."""
    ahead, left = kinematics.heading(state.base_quat)
    vx, vy = state.commands["velocity"][:2]
    direction = (vx * ahead + vy * left) / jnp.maximum(jnp.hypot(vx, vy), 1e-6)
    soles = state.feet.pos
    return jnp.mean(state.ground_height(soles[:, :2] + reach * direction) > soles[:, 2] + reach)


def measure_way(state: State, key: jax.Array) -> State:
    """A step event that sums the commanded distance, and the distance covered along it, in m."""
    if "velocity" not in state.commands:
        return state
    command = state.commands["velocity"][:2]
    speed = jnp.linalg.norm(command)
    along = jnp.sum(state.base_lin_vel[:2] * command) / jnp.maximum(speed, 1e-6)
    way = state.persistent.way + state.scene.control_dt * jnp.stack([speed, along])
    return state.replace(persistent=state.persistent.replace(way=jnp.nan_to_num(way)))


def place(
    state: State,
    key: jax.Array,
    levels: Range,
    promote_m: float,
    least_way: float = 0.5,
    scatter: float = 0,
) -> State:
    """The terrain curriculum: a reset event that puts the robot on a tile of its kind and level.

    The level falls by one after a fall, or if the robot covered less than the share `least_way` of
    the commanded distance. Otherwise it rises by one if the robot ended over `promote_m` m from its
    start. `levels` bounds it, in shares of the top level. A share `scatter` of the starts are
    anywhere on the tile, and the others in its middle.
    """
    starts, persistent = state.scene.starts, state.persistent
    draws = jax.random.uniform(key, (4,))
    lowest, highest = jnp.round(jnp.asarray(levels) * (starts.shape[1] - 1)).astype(int)
    commanded, covered = persistent.way
    failed = persistent.fell | (jnp.maximum(covered, 0) < least_way * commanded)
    level = persistent.level + jnp.where(failed, -1, persistent.distance > promote_m)
    # Worlds that master the top go to any level, so that the easy ones are not forgotten.
    anywhere = lowest + (draws[0] * (highest - lowest + 1)).astype(int)
    level = jnp.where(level > highest, anywhere, jnp.maximum(level, lowest))
    shares = np.cumsum([tile.share for tile in state.scene.terrain.tiles] or [1])
    kind = jnp.where(persistent.kind < 0, jnp.sum(draws[1] * shares[-1] > shares), persistent.kind)
    spot = (draws[2] < scatter) * (draws[3] * starts.shape[2]).astype(int)
    start = jnp.asarray(starts)[kind, level, spot]
    persistent = persistent.replace(level=level, kind=kind, origin=start[:2], way=jnp.zeros(2))
    return _set_down(state, start).replace(persistent=persistent)


def _set_down(state: State, start: jax.Array) -> State:
    """Move the robot from the origin to one of the scene's `starts`, and tilt it with the slope."""
    relief, root = state.scene.relief, state.robot.root[0]
    assert relief
    home = state.scene.model.key("home").qpos[root + 2]
    floor = relief.height(np.zeros(2), home)
    normal = jnp.append(-start[3:], 1) / jnp.sqrt(1 + jnp.sum(jnp.square(start[3:])))
    turn = jnp.stack([1 + normal[2], -normal[1], normal[0], 0]) / jnp.sqrt(2 + 2 * normal[2])
    pos = start[:3] + kinematics.rotate(turn, state.base_pos - np.array([0, 0, floor]))
    pose = jnp.concatenate([pos, kinematics.multiply(turn, state.base_quat)])
    return state.with_physics(qpos=state.qpos.at[root : root + 7].set(pose))


def off_map(state: State) -> jax.Array:
    """Whether the base is within 0.7 m of the terrain's edge."""
    relief = state.scene.relief
    assert relief
    return jnp.any(jnp.abs(state.base_pos[:2] - relief.centre) > relief.half - EDGE_M)


def level(state: State) -> jax.Array:
    """The world's terrain level."""
    return state.persistent.level
