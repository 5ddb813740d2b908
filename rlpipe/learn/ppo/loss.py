"""The clipped PPO objective (Schulman et al., 2017)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.algorithms import Ppo
from rlpipe.env.terms import Bound
from rlpipe.errors import UserError
from rlpipe.learn.ppo.advantages import masked_mean
from rlpipe.learn.ppo.equivariance import Mirrors
from rlpipe.learn.ppo.policy import Networks, Params, entropy, kl_divergence, log_prob

HINT_LOSS = "loss/from_hint"


class Samples(struct.PyTreeNode):
    """Axes: time, row. Without a carry, every step is a sequence of its own."""

    actor_obs: jax.Array  # normalised
    critic_obs: jax.Array
    carry: jax.Array  # of the first step only
    done: jax.Array
    valid: jax.Array
    acted: jax.Array  # false for a mirror image, which the policy never acted on
    action: jax.Array
    old_mean: jax.Array
    old_log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    label: Any = None  # a teacher's action, or the hint


class Objective(NamedTuple):
    """What is minimised, and how."""

    networks: Networks
    config: Ppo
    losses: Sequence[Bound] = ()  # the user's further terms
    # Of the samples and the mean actions, in place of the clipped surrogate.
    actor_loss: Callable[[Samples, jax.Array], jax.Array] | None = None
    tied: Mirrors | None = None  # with ppo.equivariant
    hint_weight: jax.Array | float | None = None  # with ppo.hint


class Batch(NamedTuple):
    """What a term of `ppo.losses` gets. Arrays are [time, row, ...]."""

    obs: jax.Array  # the actor's, normalised
    action: jax.Array
    advantage: jax.Array  # standardised
    valid: jax.Array
    mean: jax.Array  # these five depend on the weights
    log_std: jax.Array
    value: jax.Array
    params: Params
    actor: Callable[[jax.Array], jax.Array]  # the mean for other observations like `obs`


def ppo_loss(
    params: Params, samples: Samples, old_log_std: jax.Array, objective: Objective
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The loss of a minibatch, and its parts and diagnostics."""
    networks, config = objective.networks, objective.config

    def actor(obs: jax.Array) -> jax.Array:
        return networks.unroll(params["actor"], samples.carry[0], obs, samples.done)[1]

    mean = actor(samples.actor_obs)
    ratio = jnp.exp(log_prob(samples.action, mean, params["log_std"]) - samples.old_log_prob)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    gain = jnp.minimum(ratio * samples.advantage, clipped * samples.advantage)
    value = networks.value(params["critic"], samples.critic_obs)

    own = objective.actor_loss
    policy_loss = own(samples, mean) if own else -masked_mean(gain, samples.valid)
    value_loss = masked_mean(jnp.square(value - samples.target), samples.valid)
    bonus = entropy(params["log_std"])
    total = policy_loss + config.value_weight * value_loss - config.entropy * bonus
    taken = samples.actor_obs, samples.action, samples.advantage, samples.valid
    batch = Batch(*taken, mean, params["log_std"], value, params, actor)
    further = {loss_name(term): _weighted(term, batch) for term in objective.losses}
    if objective.hint_weight is not None:
        further[HINT_LOSS] = objective.hint_weight * imitation_loss(samples, mean)
    total = sum(further.values(), total)

    acted = samples.valid & samples.acted
    divergence = kl_divergence(samples.old_mean, old_log_std, mean, params["log_std"])
    drift = jnp.abs(mean - samples.old_mean) / (1 + jnp.abs(samples.old_mean))
    return total, {
        "loss/policy": policy_loss,
        "loss/value": value_loss,
        **further,
        "loss/total": total,
        "ppo/entropy": bonus,
        "ppo/kl": masked_mean(divergence, acted),
        "ppo/clip_fraction": masked_mean(ratio != clipped, acted),
        "drift": jnp.where(acted[..., None], drift, 0).max(),
    }


def imitation_loss(samples: Samples, mean: jax.Array) -> jax.Array:
    """The mean squared gap between the mean action and the label."""
    return masked_mean(jnp.mean(jnp.square(mean - samples.label), axis=-1), samples.valid)


def loss_name(term: Bound) -> str:
    """The metric under which a term of `ppo.losses` is logged."""
    name = term.key.rpartition(".")[2]
    if name in ("policy", "value", "total"):
        raise UserError(f"{term.key}: PPO's own loss has this name. Choose another.")
    return f"loss/{name}"


def _weighted(term: Bound, batch: Batch) -> jax.Array:
    """A term gives one number, or one for each sample."""
    value = jnp.asarray(term({}, batch), jnp.float32)
    if value.shape not in ((), batch.valid.shape):
        raise UserError(f"{term.key} must return one number, or [time, row]; not {value.shape}.")
    return term.config.weight * (masked_mean(value, batch.valid) if value.ndim else value)
