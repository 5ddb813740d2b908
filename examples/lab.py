"""The terms and networks that the files in conf/ name."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rlpipe.env.state import State
from rlpipe.learn.ppo.loss import Batch


def ball_offset(state: State) -> jax.Array:
    """m, from the base to the ball, world frame."""
    return state.body("ball").pos - state.base_pos


def ball_speed(state: State) -> jax.Array:
    """m/s, along the world's x."""
    return state.body("ball").lin_vel[0]


def kick_force(state: State) -> jax.Array:
    """N, of all feet on the ball together."""
    return jnp.linalg.norm(state.contact("kick").force.sum(axis=0))


def breeze(state: State, key: jax.Array, newtons: float) -> State:
    """A force on the ball that holds until the next one."""
    return state.with_force("ball", newtons * jax.random.normal(key, (3,)) * jnp.array([1, 1, 0]))


def airborne(state: State) -> jax.Array:
    """Whether no foot touches anything."""
    return ~state.feet.contact.any()


def smoothness(batch: Batch, noise: float) -> jax.Array:
    """A term of PPO's loss: how far the action moves when all observations shift a little."""
    return jnp.square(batch.actor(batch.obs + noise) - batch.mean).sum(axis=-1)


class NormedCritic(nn.Module):
    """Normalised observations (rows, n) -> values (rows, 1)."""

    layers: tuple[int, ...]

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        for width in self.layers:
            obs = nn.silu(nn.LayerNorm()(nn.Dense(width)(obs)))
        return nn.Dense(1)(obs)
