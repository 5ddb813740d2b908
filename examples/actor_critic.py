"""An algorithm of one's own: advantage actor-critic, with one gradient step per rollout."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from rlpipe.env.protocol import Spec
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.rollout import Rollout


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential([nn.Dense(64), nn.tanh, nn.Dense(64), nn.tanh, nn.Dense(outputs)])


class ActorCritic(Algorithm):
    """Its state is the weights and the optimiser's moments. rlpipe saves and restores that."""

    def __init__(self, spec: Spec, lr: float, gamma: float, std: float) -> None:
        super().__init__(spec)
        self.actor, self.critic = mlp(spec.action_size), mlp(1)
        self.optimizer, self.gamma, self.std = optax.adam(lr), gamma, std

    def init(self, key: jax.Array, obs: dict[str, jax.Array]) -> Any:
        actor_key, critic_key = jax.random.split(key)
        params = {
            "actor": self.actor.init(actor_key, obs["actor"]),
            "critic": self.critic.init(critic_key, obs["actor"]),
        }
        return {"params": params, "optimizer": self.optimizer.init(params)}

    def policy(self, state: Any) -> Any:
        return state["params"]["actor"]

    def apply(self, policy: Any, carry: jax.Array, obs: jax.Array) -> Any:
        return self.actor.apply(policy, obs), carry

    def act(self, state: Any, carry: jax.Array, obs: dict[str, jax.Array], key: jax.Array) -> Any:
        mean, carry = self.apply(self.policy(state), carry, obs["actor"])
        return mean + self.std * jax.random.normal(key, mean.shape), carry, None

    def update(self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any) -> Any:
        grads, losses = jax.grad(self.loss, has_aux=True)(state["params"], rollout)
        steps, optimizer = self.optimizer.update(grads, state["optimizer"])
        params = optax.apply_updates(state["params"], steps)
        return {"params": params, "optimizer": optimizer}, losses

    def loss(self, params: Any, rollout: Rollout) -> Any:
        value = self.critic.apply(params["critic"], rollout.obs["actor"])[..., 0]
        later = self.critic.apply(params["critic"], rollout.final_obs["actor"])[..., 0]

        def earlier(future: jax.Array, step: Any) -> Any:
            reward, terminated, done, later = step
            future = jnp.where(terminated, 0, jnp.where(done, later, future))
            return (reward + self.gamma * future,) * 2

        steps = rollout.reward, rollout.terminated, rollout.done, later
        returns = jax.lax.stop_gradient(jax.lax.scan(earlier, later[-1], steps, reverse=True)[1])
        advantage = jax.lax.stop_gradient(returns - value)
        mean = self.actor.apply(params["actor"], rollout.obs["actor"])
        log_prob = -jnp.square((rollout.action - mean) / self.std).sum(axis=-1) / 2
        losses = {
            "loss/policy": -jnp.mean(advantage * log_prob, where=rollout.valid),
            "loss/value": jnp.mean(jnp.square(returns - value), where=rollout.valid),
        }
        return sum(losses.values()), losses
