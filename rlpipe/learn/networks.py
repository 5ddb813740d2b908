"""The built-in actors and critic. docs/training.md says how to write an actor."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


@jax.custom_jvp
def elu(x: jax.Array) -> jax.Array:
    """ELU, with a derivative computed from its output, which saves an exponential."""
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1)


@elu.defjvp
def _elu_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value = elu(*primals)
    return value, tangents[0] * jnp.minimum(value + 1, 1)


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "elu": elu,
    "relu": nn.relu,
    "tanh": jnp.tanh,
    "silu": nn.silu,
}
# For each `network.init`: the gains of hidden layers, of the actor's output and of the critic's.
GAINS = {"lecun": (1, 0.01, 0.1), "orthogonal": (2**0.5, 0.01, 1), "torch": (3**-0.5,) * 3}
HIDDEN, ACTION, VALUE = range(3)


def dense(features: int, init: str, role: int = HIDDEN) -> nn.Dense:
    """A dense layer with zero bias, and weights initialised as `network.init` says."""
    gain = GAINS[init][role]
    uniform = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    weights = nn.initializers.orthogonal(gain) if init == "orthogonal" else uniform
    return nn.Dense(features, kernel_init=weights)


class Layers(nn.Module):
    """A multilayer perceptron. `role` selects the initial gain of its output layer."""

    hidden: Sequence[int]
    outputs: int
    role: int
    activation: str
    weight_init: str
    normalized: bool = False  # layer normalisation, which keeps learning from replay stable

    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        for width in self.hidden:
            values = dense(width, self.weight_init)(values)
            values = nn.LayerNorm()(values) if self.normalized else values
            values = ACTIVATIONS[self.activation](values)
        return dense(self.outputs, self.weight_init, self.role)(values)


def mlp_critic(
    layers: Sequence[int], activation: str = "elu", weight_init: str = "lecun"
) -> Layers:
    """An MLP critic, from normalised observations (rows, features) to values (rows, 1)."""
    return Layers(layers, 1, VALUE, activation, weight_init)


class Mlp(nn.Module):
    """A feed-forward actor: (carry, normalised observations) -> (carry, mean action)."""

    action_size: int
    layers: Sequence[int]
    carry_size: int = 0
    activation: str = "elu"
    weight_init: str = "lecun"

    @nn.compact
    def __call__(self, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        style = self.activation, self.weight_init
        return carry, Layers(self.layers, self.action_size, ACTION, *style, name="trunk")(obs)


class Gru(nn.Module):
    """A recurrent actor: a dense layer, a GRU, and a head that sees the outputs of both."""

    action_size: int
    layers: Sequence[int]
    carry_size: int
    activation: str = "elu"
    weight_init: str = "lecun"

    def setup(self) -> None:
        """Create the layers, which `__call__` and `unroll` share."""
        self.encoder = dense(self.layers[0], self.weight_init)
        self.from_input = dense(3 * self.carry_size, self.weight_init)
        init = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.from_carry = self.param("from_carry", init, (self.carry_size, 3 * self.carry_size))
        style = self.activation, self.weight_init
        self.head = Layers(self.layers[1:], self.action_size, ACTION, *style)

    def __call__(self, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = ACTIVATIONS[self.activation](self.encoder(obs))
        carry = _gru_cell(carry, self.from_input(features), self.from_carry)
        return carry, self.head(jnp.concatenate([features, carry], axis=-1))

    def unroll(
        self, carry: jax.Array, obs: jax.Array, done: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Run whole sequences [time, row], with only the GRU cell inside the loop over time."""
        features = ACTIVATIONS[self.activation](self.encoder(obs))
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
