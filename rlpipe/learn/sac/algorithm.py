"""Soft actor-critic (Haarnoja et al. 2018), with what lets it learn from many worlds.

The networks are normalised, the two critics predict a distribution of n-step returns and may see
privileged observations, rewards are scaled by the largest return so far, and the exploration noise
is correlated in time.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from rlpipe.config.parts import LearnerSettings
from rlpipe.config.sections.sac import Sac
from rlpipe.env.protocol import Metrics, Observations, Spec
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm, network_groups
from rlpipe.learn.normalizer import Normalizer, emphasis_of
from rlpipe.learn.replay import ReplayBuffer, Transitions
from rlpipe.learn.rollout import Rollout
from rlpipe.learn.sac import networks
from rlpipe.learn.sac.networks import MAX_RETURN, expected, mean_action, project, sample_action

ADAM = optax.scale_by_adam(b2=0.99)


class Policy(struct.PyTreeNode):
    """The weights and the observation normaliser that are needed to act."""

    actor: Any
    normalizer: Normalizer


class Learner(struct.PyTreeNode):
    """SAC's state, apart from the replay buffer."""

    params: dict[str, Any]  # "actor", "critics" (two), and "log_alpha", the log of the temperature
    optimizers: dict[str, Any]  # Adam's state for each of those
    target_critics: Any
    normalizers: dict[str, Normalizer]  # "actor" and "critic"
    largest_return: jax.Array  # in magnitude, and discounted
    lr_cut: jax.Array  # the factor that rollbacks have put on the learning rate


class Memory(struct.PyTreeNode):
    """What SAC keeps of each world."""

    steps: ReplayBuffer
    past_return: jax.Array  # the discounted sum of this episode's rewards, latest first


class SAC(Algorithm):
    """SAC, set by the sections `algorithm` and `network`."""

    def __init__(self, spec: Spec, config: LearnerSettings) -> None:
        super().__init__(spec)
        assert isinstance(config.algorithm, Sac)
        self.settings, self.network = config.algorithm, config.network
        self.groups = network_groups(spec, self.network)
        self.actor_group, self.final_groups = self.groups["actor"], list(self.groups.values())
        if not self.network.is_plain or any(map(spec.images_of, self.final_groups)):
            raise UserError(
                "algorithm=sac has networks of its own, without memory or images. Use network=mlp "
                "and a task without cameras, or algorithm=ppo."
            )
        assert self.network.actor_layers and self.network.critic_layers
        style, atoms = (self.network.activation, self.network.init), self.settings.atoms
        self.actor = networks.make_actor(self.network.actor_layers, spec.action_size, *style)
        self.critic = networks.make_critic(self.network.critic_layers, atoms, *style)
        self.max_action = min(self.settings.max_action, config.action_clip)
        self.precision, self.exploration_size = config.precision, spec.action_size

    def init(self, key: jax.Array, obs: Observations) -> Learner:
        actor_key, *critic_keys = jax.random.split(key, 3)
        seen = {role: obs[group] for role, group in self.groups.items()}
        with_action = jnp.pad(seen["critic"], [(0, 0), (0, self.spec.action_size)])
        params = {
            "actor": self.actor.init(actor_key, seen["actor"])["params"],
            "critics": [self.critic.init(own, with_action)["params"] for own in critic_keys],
            "log_alpha": jnp.log(jnp.float32(self.settings.init_alpha)),
        }
        normalizers = {
            role: Normalizer.around(seen[role]).replace(
                emphasis=emphasis_of(self.spec.groups[group], self.network.emphasis)
            )
            for role, group in self.groups.items()
        }
        optimizers = {name: ADAM.init(part) for name, part in params.items()}
        one = jnp.float32(1)
        return Learner(params, optimizers, params["critics"], normalizers, 1e-6 * one, one)

    # Acting.

    def act(
        self, state: Learner, carry: jax.Array, obs: Observations, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        """Explore with noise that is correlated in time: an AR(1) process, kept in the carry."""
        kept = self.settings.noise_correlation
        noise = kept * carry + np.sqrt(1 - kept**2) * jax.random.normal(key, carry.shape)
        seen = state.normalizers["actor"](obs[self.actor_group])
        action, _ = networks.action_for(self._run(self.actor, state.params["actor"], seen), noise)
        return self.max_action * action, noise, {}

    def policy(self, state: Learner) -> Policy:
        return Policy(state.params["actor"], state.normalizers["actor"])

    def apply(
        self, policy: Policy, carry: jax.Array, obs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        outputs = self._run(self.actor, policy.actor, policy.normalizer(obs))
        return self.max_action * mean_action(outputs), carry

    # Replay.

    def init_buffer(self, obs: Observations) -> Memory:
        stored, capacity = {g: obs[g] for g in self.groups.values()}, self.settings.stored_steps()
        steps = ReplayBuffer.empty(stored, self.spec.action_size, capacity)
        return Memory(steps, jnp.zeros(steps.cursor.shape))

    def replay(self, buffer: Memory, rollout: Rollout, key: jax.Array) -> tuple[Memory, Any]:
        def accumulate(past: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            reward, done = step
            total = self.settings.gamma * past + reward
            return jnp.where(done, 0, total), total

        past, returns = jax.lax.scan(accumulate, buffer.past_return, (rollout.reward, rollout.done))
        steps, count = buffer.steps.add(rollout), self.settings.replay_ratio * len(rollout.reward)
        return Memory(steps, past), (steps.sample(key, count, self.settings.n_step), returns)

    # Learning.

    def update(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Learner, Metrics]:
        samples, returns = rollout.replayed
        state = state.replace(
            largest_return=jnp.maximum(state.largest_return, jnp.abs(returns).max()),
            normalizers={
                role: state.normalizers[role].update(rollout.obs[group], rollout.valid)
                for role, group in self.groups.items()
            },
        )

        def one_round(state: Learner, inputs: Any) -> tuple[Learner, Metrics]:
            batches, (actor_key, *critic_keys) = inputs
            for index, critic_key in enumerate(critic_keys):
                batch = self._normalized(state, jax.tree.map(lambda a, i=index: a[i], batches))
                state, of_critics = self._update_critics(state, batch, critic_key)
            state, of_actor = self._update_actor(state, batch, actor_key)
            return state, of_critics | of_actor

        shuffle_key, key = jax.random.split(key)
        rounds = self._in_batches(samples, shuffle_key)
        keys = jax.random.split(key, (len(rounds.steps), 1 + self.settings.actor_every))
        state, metrics = jax.lax.scan(one_round, state, (rounds, keys))
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics["sac/q"] *= state.largest_return / MAX_RETURN
        return state, metrics | {"sac/largest_return": state.largest_return}

    def target(self, state: Learner, batch: Transitions, key: jax.Array) -> jax.Array:
        """The distribution of soft n-step returns (rows, atoms), by the lower target critic."""
        params, gamma = state.params, self.settings.gamma
        outputs = self._run(self.actor, params["actor"], batch.next_obs["actor"])
        action, log_prob = sample_action(outputs, key)
        first, second = self._logits(state.target_critics, batch.next_obs["critic"], action)
        logits = jnp.where((expected(first) <= expected(second))[:, None], first, second)
        future = networks.atoms_of(logits) - jnp.exp(params["log_alpha"]) * log_prob[:, None]
        rewards = (batch.rewards * gamma ** jnp.arange(self.settings.n_step)).sum(axis=-1)
        discount = jnp.where(batch.terminated, 0, gamma**batch.steps)
        return project(jax.nn.softmax(logits), rewards[:, None] + discount[:, None] * future)

    def _update_critics(
        self, state: Learner, batch: Transitions, key: jax.Array
    ) -> tuple[Learner, Metrics]:
        target = self.target(state, batch, key)

        def loss(critics: Any) -> jax.Array:
            both = self._logits(critics, batch.obs["critic"], batch.action)
            errors = sum(optax.softmax_cross_entropy(logits, target) for logits in both) / 2
            return jnp.mean(errors * (batch.steps > 0))

        value, gradients = jax.value_and_grad(loss)(state.params["critics"])
        state = self._descend(state, "critics", gradients)
        targets = optax.incremental_update(
            state.params["critics"], state.target_critics, self.settings.tau
        )
        metrics = {"loss/value": value, "sac/grad_norm": optax.tree.norm(gradients)}
        return state.replace(target_critics=targets), metrics

    def _update_actor(
        self, state: Learner, batch: Transitions, key: jax.Array
    ) -> tuple[Learner, Metrics]:
        alpha = jnp.exp(state.params["log_alpha"])

        def loss(actor: Any) -> tuple[jax.Array, Any]:
            action, log_prob = sample_action(self._run(self.actor, actor, batch.obs["actor"]), key)
            both = self._logits(state.params["critics"], batch.obs["critic"], action)
            q = jnp.minimum(*map(expected, both))
            return jnp.mean(alpha * log_prob - q), (q.mean(), -log_prob.mean())

        (value, (q, entropy)), gradients = jax.value_and_grad(loss, has_aux=True)(
            state.params["actor"]
        )
        state = self._descend(state, "actor", gradients)
        # The temperature's loss is log(alpha) * (entropy - target), and this is its gradient.
        per_action = jnp.log(np.sqrt(2 * np.pi * np.e) * self.settings.target_std)
        state = self._descend(state, "log_alpha", entropy - self.spec.action_size * per_action)
        return state, {"loss/policy": value, "sac/q": q, "sac/entropy": entropy, "sac/alpha": alpha}

    # Details.

    def _in_batches(self, samples: Transitions, key: jax.Array) -> Transitions:
        """Arrange samples [sample, world] as [round, update, row], with the worlds shuffled."""
        settings, (count, worlds) = self.settings, samples.steps.shape
        shape = -1, settings.actor_every, settings.batch_size or 1
        order = jnp.arange(count)[:, None] * worlds + jax.random.permutation(key, worlds)
        chosen = order.ravel()[: settings.updates(worlds) * shape[-1]].reshape(shape)
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[chosen], samples)

    def _normalized(self, state: Learner, batch: Transitions) -> Transitions:
        """A batch in the networks' units, with its observations by role."""
        obs, next_obs = (
            {role: state.normalizers[role](raw[group]) for role, group in self.groups.items()}
            for raw in (batch.obs, batch.next_obs)
        )
        rewards = batch.rewards * MAX_RETURN / state.largest_return
        action = batch.action / self.max_action
        return batch.replace(obs=obs, next_obs=next_obs, rewards=rewards, action=action)

    def _logits(self, critics: Any, obs: jax.Array, action: jax.Array) -> list[jax.Array]:
        inputs = jnp.concatenate([obs, action], axis=-1)
        return [self._run(self.critic, weights, inputs) for weights in critics]

    def _run(self, network: Any, weights: Any, inputs: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(self.precision):
            return network.apply({"params": weights}, inputs)

    def _descend(self, state: Learner, name: str, gradients: Any) -> Learner:
        """Take one step of Adam on `params[name]`."""
        steps, optimizer = ADAM.update(gradients, state.optimizers[name])
        moved = optax.tree.add_scale(state.params[name], -self.settings.lr * state.lr_cut, steps)
        return state.replace(
            params=state.params | {name: moved}, optimizers=state.optimizers | {name: optimizer}
        )
