"""Actors and the critic. docs/training.md says what an actor of your own must offer."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


@jax.custom_jvp
def elu(x: jax.Array) -> jax.Array:
    """Its slope follows from its value, which saves the backward pass an exponential."""
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1)


@elu.defjvp
def _elu_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value = elu(*primals)
    return value, tangents[0] * jnp.minimum(value + 1, 1)


def dense(features: int, scale: float = 1.0, **options: Any) -> nn.Dense:
    init = nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")
    return nn.Dense(features, kernel_init=init, **options)


class Layers(nn.Module):
    """Dense layers with ELU between them."""

    hidden: Sequence[int]
    outputs: int
    output_scale: float

    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        for width in self.hidden:
            values = elu(dense(width)(values))
        return dense(self.outputs, self.output_scale)(values)


def mlp_critic(layers: Sequence[int]) -> Layers:
    """The value of normalised observations (rows, features), as (rows, 1)."""
    return Layers(layers, 1, 0.1)


class Mlp(nn.Module):
    """A feed-forward actor: (carry, normalised observations) -> (carry, mean action)."""

    action_size: int
    layers: Sequence[int]
    carry_size: int = 0

    @nn.compact
    def __call__(self, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        return carry, Layers(self.layers, self.action_size, 0.01, name="trunk")(obs)


class Gru(nn.Module):
    """A dense layer, a GRU, and further layers that see the outputs of both."""

    action_size: int
    layers: Sequence[int]
    carry_size: int

    def setup(self) -> None:
        self.encoder = dense(self.layers[0])
        self.from_input = dense(3 * self.carry_size)
        init = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.from_carry = self.param("from_carry", init, (self.carry_size, 3 * self.carry_size))
        self.head = Layers(self.layers[1:], self.action_size, 0.01)

    def __call__(self, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = elu(self.encoder(obs))
        carry = _gru_cell(carry, self.from_input(features), self.from_carry)
        return carry, self.head(jnp.concatenate([features, carry], axis=-1))

    def unroll(
        self, carry: jax.Array, obs: jax.Array, done: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Whole sequences, with only the cell inside the loop over time."""
        features = elu(self.encoder(obs))
        weights = self.from_carry

        def step(carry: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
            gates, ended = inputs
            carry = _gru_cell(carry, gates, weights)
            return jnp.where(ended[:, None], 0, carry), carry

        _, carries = jax.lax.scan(step, carry, (self.from_input(features), done))
        return carries, self.head(jnp.concatenate([features, carries], axis=-1))


def _gru_cell(carry: jax.Array, gates: jax.Array, weights: jax.Array) -> jax.Array:
    reset, keep, new = jnp.split(gates, 3, axis=-1)
    own_reset, own_keep, own_new = jnp.split(carry @ weights, 3, axis=-1)
    keep = nn.sigmoid(keep + own_keep)
    return keep * carry + (1 - keep) * jnp.tanh(new + nn.sigmoid(reset + own_reset) * own_new)
