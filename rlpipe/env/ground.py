"""The height of the fixed scenery that a robot can stand on.

Each geom is intersected with a vertical line, in the geom's frame. The line starts at `origin`, the
world's point (x, y, 0), and runs along `up`, so a distance along it is a height in the world.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env import kinematics
from rlpipe.robots import geometry
from rlpipe.robots.geometry import Geom
from rlpipe.scene.terrain.ground import MISS, field_height

UP = np.array([0, 0, 1], np.float32)
TINY = 1e-9
Span = tuple[jax.Array, jax.Array]  # where a line enters a shape and where it leaves


def in_world(
    model: mujoco.MjModel,
    field: Callable[[str], jax.Array],
    bodies: np.ndarray,
    pos: jax.Array,
    quat: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Transform frames, one per row, from bodies without joints to the world frame."""
    while bodies.any():
        outer = field("body_quat")[bodies]
        pos = field("body_pos")[bodies] + kinematics.rotate(outer, pos)
        quat, bodies = kinematics.multiply(outer, quat), model.body_parentid[bodies]
    return pos, quat


def tops(
    model: mujoco.MjModel,
    geoms: np.ndarray,
    pos: jax.Array,
    quat: jax.Array,
    size: jax.Array,
    xy: jax.Array,
) -> jax.Array:
    """The height in m of each geom's top over points (..., 2), as (..., geoms), or MISS.

    `pos`, `quat` and `size` have a row for each geom, in the world's frame.
    """
    start = jnp.concatenate([xy, jnp.zeros_like(xy[..., :1])], axis=-1)[..., None, :]
    origin, up = kinematics.unrotate(quat, start - pos), kinematics.unrotate(quat, jnp.asarray(UP))
    kinds = np.column_stack([model.geom_type[geoms], model.geom_dataid[geoms]])
    parts, order = [], []
    for kind, asset in np.unique(kinds, axis=0):
        (rows,) = np.nonzero((kinds == (kind, asset)).all(axis=1))
        line = origin[..., rows, :], up[rows]
        if kind == int(Geom.mjGEOM_HFIELD):
            parts.append(_height_field(model.hfield(asset), *line))
        elif kind in PRIMITIVES:
            parts.append(PRIMITIVES[kind](size[rows], *line))
        else:
            parts.append(_hull(*geometry.hull_planes(model, asset), *line))
        order += rows.tolist()
    return jnp.concatenate(parts, axis=-1)[..., np.argsort(order)]


def _top(*spans: Span) -> jax.Array:
    """Where the line leaves the intersection of some spans, which lie along the last axis."""
    enters, leaves = (jnp.concatenate(ends, axis=-1) for ends in zip(*spans, strict=True))
    return jnp.where(enters.max(-1) <= leaves.min(-1), leaves.min(-1), MISS)


def _slabs(half: jax.Array, origin: jax.Array, up: jax.Array) -> Span:
    """The line's span between the planes at ±`half`, for each axis."""
    slope = jnp.where(jnp.abs(up) < TINY, TINY, up)
    one, other = (-half - origin) / slope, (half - origin) / slope
    return jnp.minimum(one, other), jnp.maximum(one, other)


def _unit_ball(origin: jax.Array, up: jax.Array) -> Span:
    """The line's span in a unit ball, which in two dimensions is an infinite cylinder."""
    speed = jnp.maximum(jnp.sum(up * up, -1, keepdims=True), TINY)
    nearest = -jnp.sum(origin * up, -1, keepdims=True) / speed
    inside = 1 - jnp.sum(jnp.square(origin + nearest * up), -1, keepdims=True)
    reach = jnp.where(inside < 0, MISS, jnp.sqrt(jnp.maximum(inside, TINY) / speed))
    return nearest - reach, nearest + reach


def _plane(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    """The height of a plane. A wall or a ceiling has none."""
    return jnp.where(up[..., 2] > 0.1, -origin[..., 2] / jnp.maximum(up[..., 2], 0.1), MISS)


def _box(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    return _top(_slabs(size, origin, up))


def _ellipsoid(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    return _top(_unit_ball(origin / size, up / size))


def _sphere(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    return _ellipsoid(size[:, :1], origin, up)


def _cylinder(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    side = _unit_ball(origin[..., :2] / size[:, :1], up[..., :2] / size[:, :1])
    return _top(side, _slabs(size[:, 1:2], origin[..., 2:], up[..., 2:]))


def _capsule(size: jax.Array, origin: jax.Array, up: jax.Array) -> jax.Array:
    one, other = (_sphere(size, origin + sign * size[:, 1:2] * UP, up) for sign in (-1, 1))
    return jnp.maximum(_cylinder(size, origin, up), jnp.maximum(one, other))


def _hull(normals: np.ndarray, offsets: np.ndarray, origin: jax.Array, up: jax.Array) -> jax.Array:
    """The top of a mesh's convex hull, which is what collides."""
    slope = jnp.sum(up[..., None, :] * normals, axis=-1)
    slope = jnp.where(jnp.abs(slope) < TINY, TINY, slope)
    meets = (offsets - jnp.sum(origin[..., None, :] * normals, axis=-1)) / slope
    return _top((jnp.where(slope < 0, meets, -np.inf), jnp.where(slope > 0, meets, np.inf)))


def _height_field(field: Any, origin: jax.Array, up: jax.Array) -> jax.Array:
    """The top of a height field, with two triangles per cell. A tilted one needs iteration."""
    grid = field.data * field.size[2]
    rise = jnp.maximum(up[..., 2], 0.1)
    height = -origin[..., 2] / rise
    for _ in range(4):
        xy = origin[..., :2] + height[..., None] * up[..., :2]
        height = (field_height(grid, xy / field.size[:2], jnp) - origin[..., 2]) / rise
    return jnp.where((jnp.abs(xy) <= field.size[:2]).all(-1) & (up[..., 2] > 0.1), height, MISS)


PRIMITIVES: dict[int, Callable[[jax.Array, jax.Array, jax.Array], jax.Array]] = {
    int(Geom.mjGEOM_PLANE): _plane,
    int(Geom.mjGEOM_BOX): _box,
    int(Geom.mjGEOM_SPHERE): _sphere,
    int(Geom.mjGEOM_ELLIPSOID): _ellipsoid,
    int(Geom.mjGEOM_CYLINDER): _cylinder,
    int(Geom.mjGEOM_CAPSULE): _capsule,
}
