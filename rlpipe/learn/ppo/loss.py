"""The clipped PPO objective (Schulman et al., 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.sections.algorithms import Ppo
from rlpipe.env.terms import Bound
from rlpipe.errors import UserError
from rlpipe.learn.frames import Frames
from rlpipe.learn.ppo.advantages import masked_mean, standardize
from rlpipe.learn.ppo.equivariance import Mirrors
from rlpipe.learn.ppo.policy import Networks, Params, entropy, kl_divergence, log_prob


class Samples(struct.PyTreeNode):
    """Training samples [time, row, ...]. Without a carry, each step is a sequence of length one."""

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
    target: jax.Array  # of the value; normalised, like `old_value`, with ppo.normalize_values
    old_value: jax.Array
    groups: dict[str, jax.Array]  # raw observations that loss terms read
    frames: dict[str, Frames] = field(default_factory=dict)


class Objective(NamedTuple):
    """The networks, settings and extra terms that define the loss and its optimisation."""

    networks: Networks
    config: Ppo
    losses: Sequence[Bound] = ()  # the terms of ppo.losses
    # For distillation: (batch, clipped surrogate) -> the policy's loss, both for each sample.
    actor_loss: Callable[["Batch", jax.Array], jax.Array] | None = None
    tied: Mirrors | None = None  # with ppo.equivariant: the mirror maps that tie the weights
    ema_rate: jax.Array | float = 1  # this update's weight in the actor's moving average


class Batch(NamedTuple):
    """The minibatch that a term of `ppo.losses` gets. Arrays are [time, row, ...]."""

    obs: jax.Array  # the actor's, normalised, with features in place of any images
    action: jax.Array
    advantage: jax.Array  # normalised
    valid: jax.Array
    mean: jax.Array  # this field and the next four depend on the weights
    log_std: jax.Array
    value: jax.Array
    params: Params
    actor: Callable[[jax.Array], jax.Array]  # the mean action for other observations
    groups: dict[str, jax.Array]  # the raw observation groups that terms name as their `group`


def ppo_loss(
    params: Params, samples: Samples, old_log_std: jax.Array, objective: Objective
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The clipped surrogate + value loss - entropy bonus of a minibatch, and metrics to log."""
    networks, config = objective.networks, objective.config

    def actor(obs: jax.Array) -> jax.Array:
        return networks.unroll(params["actor"], samples.carry[0], obs, samples.done)[1]

    obs = networks.with_features(params["actor"], samples.actor_obs, samples.frames)
    mean, value = actor(obs), networks.value(params["critic"], samples.critic_obs)
    advantage, valid = samples.advantage, samples.valid
    if config.normalize_advantages == "minibatch":
        advantage = standardize(advantage, valid)
    taken = obs, samples.action, advantage, valid
    batch = Batch(*taken, mean, params["log_std"], value, params, actor, samples.groups)

    ratio = jnp.exp(log_prob(samples.action, mean, params["log_std"]) - samples.old_log_prob)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    surrogate = -jnp.minimum(ratio * advantage, clipped * advantage)
    value_error = jnp.square(value - samples.target)
    if config.value_clip is not None:
        step = jnp.clip(value - samples.old_value, -config.value_clip, config.value_clip)
        clipped_error = jnp.square(samples.old_value + step - samples.target)
        value_error = jnp.maximum(value_error, clipped_error)

    per_sample = objective.actor_loss(batch, surrogate) if objective.actor_loss else surrogate
    policy_loss = masked_mean(per_sample, valid)
    value_loss = masked_mean(value_error, valid)
    policy_entropy = entropy(params["log_std"])
    extra_losses = {loss_name(term): _weighted(term, batch) for term in objective.losses}
    total = policy_loss + config.value_weight * value_loss - config.entropy * policy_entropy
    total = sum(extra_losses.values(), total)

    acted = samples.valid & samples.acted
    divergence = kl_divergence(samples.old_mean, old_log_std, mean, params["log_std"])
    drift = jnp.abs(mean - samples.old_mean) / (1 + jnp.abs(samples.old_mean))
    return total, {
        "loss/policy": policy_loss,
        "loss/value": value_loss,
        **extra_losses,
        "loss/total": total,
        "ppo/entropy": policy_entropy,
        "ppo/kl": masked_mean(divergence, acted),
        "ppo/clip_fraction": masked_mean(ratio != clipped, acted),
        "drift": jnp.where(acted[..., None], drift, 0).max(),
    }


def imitation_loss(batch: Batch, group: str) -> jax.Array:
    """The mean squared error [time, row] between the mean action and an observation group."""
    if group not in batch.groups:
        raise UserError(f"there is no observation group '{group}'. Add it to task.observations.")
    if (wanted := batch.groups[group]).shape != batch.mean.shape:
        raise UserError(
            f"the observation group '{group}' has {wanted.shape[-1]} numbers, and an action has "
            f"{batch.mean.shape[-1]}. Give it one for each."
        )
    return jnp.mean(jnp.square(batch.mean - wanted), axis=-1)


def loss_name(term: Bound) -> str:
    """The metric under which a term of `ppo.losses` is logged."""
    name = term.key.rpartition(".")[2]
    if name in ("policy", "value", "total"):
        raise UserError(f"{term.key}: PPO's own loss has this name. Choose another.")
    return f"loss/{name}"


def _weighted(term: Bound, batch: Batch) -> jax.Array:
    """An extra term's weighted loss. A term may return a scalar, or one value per sample."""
    value = jnp.asarray(term({}, batch), jnp.float32)
    if value.shape not in ((), batch.valid.shape):
        raise UserError(f"{term.key} must return one number, or [time, row]; not {value.shape}.")
    return term.config.weight * (masked_mean(value, batch.valid) if value.ndim else value)
