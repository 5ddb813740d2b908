"""Sampling velocity commands at the corners of their ranges.

A corner is a number from 0 to 7, whose bits say whether vx, vy and the yaw rate are at their high
end. A command remembers 1 + its corner, or `NO_CORNER`. A reset zeroes that, to `NO_COMMAND`.
"""

import jax
import jax.numpy as jnp
import numpy as np

NO_COMMAND, NO_CORNER = 0, -1
BITS, CORNERS = np.array([1, 2, 4]), np.arange(8)


def odds(
    before: jax.Array, standing: float, corners: float, swerves: float | None, stops: float | None
) -> tuple[jax.Array, jax.Array]:
    """The probabilities that the next command is a corner, and that it is zero.

    They are those of a Markov chain that starts in its stationary distribution, which is the
    config's shares. So these hold for every command of an episode, however short that is.
    """
    zero = jnp.clip(standing, 0, 1)
    corner = jnp.clip(corners, 0, 1 - zero)
    # The shares of all pairs of commands that go from a corner to a corner, and to zero.
    swerve = corner * (corner if swerves is None else swerves)
    swerve = jnp.clip(swerve, jnp.maximum(2 * corner - 1, 0), corner)
    stop = corner * (zero if stops is None else stops)
    least = jnp.maximum(2 * corner + zero - swerve - 1, 0)
    stop = jnp.clip(stop, least, jnp.minimum(zero, corner - swerve))
    first, pairs = jnp.stack([corner, zero]), jnp.stack([swerve, stop])
    # A curriculum may take the share of corners to 0 or 1 while a command is in force.
    after_corner = jnp.where(corner > 0, pairs / jnp.maximum(corner, 1e-9), first)
    after_other = jnp.where(corner < 1, (first - pairs) / jnp.maximum(1 - corner, 1e-9), first)
    odds = jnp.where(before > 0, after_corner, jnp.where(before < 0, after_other, first))
    return odds[0], odds[1]


def velocity_at(corner: jax.Array | np.ndarray, low: jax.Array, high: jax.Array) -> jax.Array:
    """(..., 3): the command at each corner of the ranges from `low` to `high`."""
    return jnp.where(corner[..., None] & BITS > 0, high, low)


def next_corner(
    before: jax.Array,
    near: jax.Array,
    low: jax.Array,
    high: jax.Array,
    reverses: jax.Array | None,
    noise: jax.Array,
) -> jax.Array:
    """The next corner: after a corner, a different one; otherwise the one nearest to `near`.

    If it `reverses`, that is the opposite corner. A range of one value has only one end, and a
    corner at zero velocity is left out. `noise`, (8,) in [0, 1), breaks ties between corners.
    """
    wide = jnp.sum((low < high) * BITS)
    exists = (CORNERS & ~wide == 0) & velocity_at(CORNERS, low, high).any(axis=1)
    last, nearest = (before - 1) & wide, jnp.sum((2 * near >= low + high) * BITS) & wide
    merit = 2 * (last != CORNERS)
    if reverses is not None:
        merit += (last ^ wide == CORNERS) == reverses
    return jnp.argmax(4 * exists + jnp.where(before > 0, merit, nearest == CORNERS) + noise)
