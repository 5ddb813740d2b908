"""Terms for rough terrain: the height scan, and the curriculum over terrain levels."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range
from rlpipe.env.state import State
from rlpipe.scene.terrain import KINDS


def height_scan(state: State, points: int = 7, spacing: float = 0.15) -> jax.Array:
    """The ground's height in m on a square grid around the base, relative to level ground.

    The grid turns with the heading. Its rows run from right to left, each from back to front.
    """
    ahead, left = kinematics.heading(state.base_quat)
    offsets = (np.arange(points, dtype=np.float32) - (points - 1) / 2) * spacing
    grid = state.base_pos[:2] + offsets[:, None, None] * left + offsets[None, :, None] * ahead
    return state.ground_height(grid) - state.base_pos[2] + state.robot.info.height


def place(state: State, key: jax.Array, levels: Range, promote_m: float) -> State:
    """A reset event for the terrain curriculum, which puts the robot on a tile of a random kind.

    The level falls by one after a fall, and rises by one after a walk of `promote_m` m.
    """
    terrain, persistent = state.scene.terrain, state.persistent
    draws = jax.random.uniform(key, (2,))
    lowest, highest = jnp.round(jnp.asarray(levels) * (terrain.levels - 1)).astype(int)
    level = persistent.level + jnp.where(persistent.fell, -1, persistent.distance > promote_m)
    # Worlds that master the top go to any level, so that the easy ones are not forgotten.
    anywhere = lowest + (draws[0] * (highest - lowest + 1)).astype(int)
    level = jnp.where(level > highest, anywhere, jnp.maximum(level, lowest))
    kind = (draws[1] * len(KINDS)).astype(int) - (len(KINDS) // 2 - 1)
    origin = jnp.stack([level, kind]) * _tile_side(state)
    shift = jnp.append(origin, state.ground_height(origin) - state.ground_height(jnp.zeros(2)))
    start = state.robot.root[0]
    state = state.with_physics(qpos=state.qpos.at[start : start + 3].add(shift))
    return state.replace(persistent=persistent.replace(level=level, origin=origin))


def off_map(state: State) -> jax.Array:
    """Whether the base is within 0.7 m of the terrain's edge."""
    model, ground = state.scene.model, state.scene.ground
    half = model.hfield_size[model.geom_dataid[ground], :2]
    return jnp.any(jnp.abs(state.base_pos[:2] - model.geom_pos[ground, :2]) > half - 0.7)


def level(state: State) -> jax.Array:
    """The world's terrain level."""
    return state.persistent.level


def _tile_side(state: State) -> float:
    terrain = state.scene.terrain
    return round(terrain.tile_m / terrain.cell_m) * terrain.cell_m
