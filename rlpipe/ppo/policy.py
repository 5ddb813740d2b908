"""A Gaussian policy and its critic: the networks, and the weights that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.ppo.networks import Layers
from rlpipe.ppo.normalizer import Normalizer

Params = dict[str, Any]  # "actor", "critic" and "log_std"


class Policy(struct.PyTreeNode):
    """All that it takes to act."""

    actor: Any
    log_std: jax.Array
    normalizer: Normalizer


@dataclass(frozen=True)
class Networks:
    actor: Any  # a Flax module
    critic_layers: Sequence[int]
    precision: str = "highest"  # of the networks' matrix products, and of nothing else

    @property
    def carry_size(self) -> int:
        return getattr(self.actor, "carry_size", 0)

    @property
    def critic(self) -> Any:
        return Layers(self.critic_layers, 1, 0.1)

    def init(
        self, key: jax.Array, actor_obs: jax.Array, critic_obs: jax.Array, std: float
    ) -> Params:
        actor_key, critic_key = jax.random.split(key)
        carry = jnp.zeros((len(actor_obs), self.carry_size))
        (_, mean), actor = self.actor.init_with_output(actor_key, carry, actor_obs)
        return {
            "actor": actor["params"],
            "critic": self.critic.init(critic_key, critic_obs)["params"],
            "log_std": jnp.full(mean.shape[-1], jnp.log(std), jnp.float32),
        }

    def act(self, policy: Policy, carry: jax.Array, raw_obs: jax.Array) -> Any:
        """The next carry and the mean action."""
        return self._apply(self.actor, policy.actor, carry, policy.normalizer(raw_obs))

    def unroll(self, actor: Any, carry: jax.Array, obs: jax.Array, done: jax.Array) -> Any:
        """Carries and mean actions of sequences [time, row]. The carry is zeroed after `done`."""
        if hasattr(self.actor, "unroll"):
            return self._apply(self.actor, actor, carry, obs, done, method="unroll")

        def step(carry: jax.Array, inputs: Any) -> tuple[jax.Array, Any]:
            carry, mean = self._apply(self.actor, actor, carry, inputs[0])
            return jnp.where(inputs[1][:, None], 0, carry), (carry, mean)

        if not self.carry_size:
            carry, mean = self._apply(self.actor, actor, carry, obs[0])
            return carry[None], mean[None]
        return jax.lax.scan(step, carry, (obs, done))[1]

    def value(self, critic: Any, obs: jax.Array) -> jax.Array:
        """Of [time, row, feature]. Rows go first when flattening, to stay on their devices."""
        steps, rows, features = obs.shape
        values = self._apply(self.critic, critic, obs.swapaxes(0, 1).reshape(-1, features))
        return values.reshape(rows, steps).T

    def _apply(self, module: Any, params: Any, *inputs: jax.Array, **options: Any) -> Any:
        with jax.default_matmul_precision(self.precision):
            return module.apply({"params": params}, *inputs, **options)


def log_prob(action: jax.Array, mean: jax.Array, log_std: jax.Array) -> jax.Array:
    standard = (action - mean) * jnp.exp(-log_std)
    return -jnp.sum(jnp.square(standard) / 2 + log_std + jnp.log(2 * jnp.pi) / 2, axis=-1)


def entropy(log_std: jax.Array) -> jax.Array:
    return jnp.sum(log_std + jnp.log(2 * jnp.pi * jnp.e) / 2)


def kl_divergence(
    old_mean: jax.Array, old_log_std: jax.Array, mean: jax.Array, log_std: jax.Array
) -> jax.Array:
    spread = jnp.exp(2 * (old_log_std - log_std)) + jnp.square(
        (old_mean - mean) * jnp.exp(-log_std)
    )
    return jnp.sum(log_std - old_log_std + (spread - 1) / 2, axis=-1)
