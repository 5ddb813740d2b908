"""Terms for swinging a pole up from a cart and keeping it there."""

import jax
import jax.numpy as jnp

from rlpipe.env.events import uniform
from rlpipe.env.state import State


def hang(state: State, key: jax.Array) -> State:
    """A reset event that starts the pole near hanging, with random offsets and velocities."""
    draws = uniform(key, (-1, 1), (2, 2))
    return state.with_physics(qpos=state.qpos + 0.5 * draws[0], qvel=0.5 * draws[1])


def position(state: State) -> jax.Array:
    """The cart's position in m, and the sine and cosine of the pole's angle."""
    cart, angle = state.qpos
    return jnp.stack([cart, jnp.sin(angle), jnp.cos(angle)])


def velocity(state: State) -> jax.Array:
    """The cart's velocity in m/s, and the pole's in rad/s."""
    return state.qvel


def upright(state: State) -> jax.Array:
    """A reward from 0 for a hanging pole to 1 for one at rest on top, at the rail's centre."""
    cart, angle = state.qpos
    centred = (1 + jnp.exp(-jnp.square(cart))) / 2
    calm = (1 + jnp.exp(-jnp.square(state.qvel[1] / 3))) / 2
    return (1 + jnp.cos(angle)) / 2 * centred * calm


def balanced(state: State) -> jax.Array:
    """Whether the pole is within 0.2 rad of upright."""
    return jnp.cos(state.qpos[1]) > jnp.cos(0.2)
