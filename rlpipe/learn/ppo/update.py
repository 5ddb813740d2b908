"""One PPO update: epochs of minibatch steps on a rollout."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from rlpipe.config.sections.algorithms import Ppo
from rlpipe.env import keys
from rlpipe.env.protocol import Signed
from rlpipe.learn.hooks import FIRST_BAD, REJECTED
from rlpipe.learn.normalizer import Normalizer
from rlpipe.learn.ppo.equivariance import Mirrors, mirrored, symmetric_start, symmetrized
from rlpipe.learn.ppo.loss import Objective, Samples, loss_name, ppo_loss
from rlpipe.learn.ppo.policy import Params, Policy
from rlpipe.learn.ppo.samples import (
    RETURNS,
    Steps,
    draw_members,
    into_groups,
    make_samples,
    take_members,
)
from rlpipe.trees import named

ADAM = optax.scale_by_adam()


class Learner(struct.PyTreeNode):
    """PPO's state."""

    params: Params
    optimizer: Any
    normalizers: dict[str, Normalizer]  # "actor", "critic", and perhaps RETURNS
    lr_gain: jax.Array  # the adaptive rule's factor on ppo.lr
    lr_cut: jax.Array  # the product of all rollbacks' factors on the learning rate
    key: jax.Array
    average: Any = None  # the moving average of the actor's weights, with ppo.ema_steps

    @property
    def policy(self) -> Policy:
        """The current weights, as opposed to their moving average."""
        return Policy(self.params["actor"], self.params["log_std"], self.normalizers["actor"])


class Schedule(struct.PyTreeNode):
    """The update's inputs from the host. They are arguments, so a new value needs no recompile."""

    lr: Any
    remaining: Any  # the share of the run that is left


def new_learner(key: jax.Array, obs: dict[str, jax.Array], objective: Objective) -> Learner:
    """Initialise PPO's state. `obs` has first observations under "actor" and "critic"."""
    key, (init_key,) = keys.split(key, 1)
    config = objective.config
    params = objective.networks.init(init_key, obs["actor"], obs["critic"], config.init_std)
    if tied := objective.tied:
        params = symmetric_start(params, tied)
        obs = {role: _with_mirrored(rows, tied[role]) for role, rows in obs.items()}
    normalizers = {
        role: Normalizer.around(rows)
        if config.normalize_obs
        else Normalizer.identity(rows.shape[1])
        for role, rows in obs.items()
    }
    if config.normalize_values:
        normalizers[RETURNS] = Normalizer.identity(1)
    average = params["actor"] if config.ema_steps else None
    gains = jnp.ones(()), jnp.ones(())
    return Learner(params, ADAM.init(params), normalizers, *gains, key, average)


def checked_losses(objective: Objective) -> list[str]:
    """The names of the loss metrics that must stay finite."""
    return ["loss/policy", "loss/value", "ppo/entropy", *map(loss_name, objective.losses)]


def checked_names(params: Params, objective: Objective) -> list[str]:
    """The names of the losses and gradients that the metric FIRST_BAD indexes."""
    losses = [f"loss.{name.partition('/')[2]}" for name in checked_losses(objective)]
    return [*losses, *named(params, "gradient.")]


def prepare_minibatches(
    learner: Learner, rollout: Steps, objective: Objective, mirrors: Mirrors | None
) -> tuple[Learner, Samples, jax.Array, jax.Array]:
    """Turn a rollout into grouped samples, and draw the minibatches of all epochs.

    Returns the learner with its return normaliser updated, the samples, each minibatch's members,
    and the critic's explained variance.
    """
    networks, config = objective.networks, objective.config
    samples, explained, normalizers = make_samples(
        learner.params, learner.normalizers, rollout, networks, config, mirrors
    )
    grouped = into_groups(samples, config.minibatches, recurrent=networks.needs_sequences)
    order = draw_members(keys.split(learner.key, 1)[1][0], grouped.valid.shape[1], config)
    return learner.replace(normalizers=normalizers), grouped, order, explained


def update(
    learner: Learner,
    rollout: Steps,
    schedule: Schedule,
    objective: Objective,
    mirrors: Mirrors | None = None,
) -> tuple[Learner, dict[str, jax.Array]]:
    """Run all epochs on one rollout. If a loss or gradient is not finite, keep the old weights."""
    start, grouped, order, explained = prepare_minibatches(learner, rollout, objective, mirrors)
    key, old_log_std = keys.split(learner.key, 1)[0], learner.params["log_std"]

    def step(learner: Learner, inputs: Any) -> tuple[Learner, dict[str, jax.Array]]:
        members, is_first = inputs
        minibatch = take_members(grouped, members)
        return gradient_step(learner, minibatch, is_first, old_log_std, schedule, objective)

    trained, history = jax.lax.scan(step, start, (order, jnp.arange(len(order)) == 0))

    bad = ~history.pop("finite")
    kept = jax.tree.map(lambda old, new: jnp.where(bad.any(), old, new), learner, trained)
    normalizers = kept.normalizers | _updated_normalizers(learner, rollout, objective)
    # The first minibatch still has the weights that acted, so it must give the same actions.
    drift = history.pop("drift")[0]
    metrics = {name: values.mean() for name, values in history.items()} | {
        "ppo/explained_variance": explained,
        "policy/std": jnp.exp(kept.params["log_std"]).mean(),
        REJECTED: bad.any(),
        FIRST_BAD: bad.argmax() % bad.shape[1],
    }
    if objective.networks.carry_size:
        metrics["guard/carry_error"] = drift
    average = kept.average and optax.incremental_update(
        kept.params["actor"], kept.average, objective.ema_rate
    )
    return kept.replace(normalizers=normalizers, key=key, average=average), metrics


def _updated_normalizers(
    learner: Learner, rollout: Steps, objective: Objective
) -> dict[str, Normalizer]:
    if not objective.config.normalize_obs:
        return {}
    seen = {"actor": rollout.actor_obs, "critic": rollout.critic_obs}
    valid, until = rollout.valid, objective.config.normalize_steps
    if tied := objective.tied:  # a symmetric policy needs symmetric normalisers too
        seen = {role: _with_mirrored(obs, tied[role]) for role, obs in seen.items()}
        valid, until = jnp.concatenate([valid, valid]), until and 2 * until
    return {role: learner.normalizers[role].update(obs, valid, until) for role, obs in seen.items()}


def _with_mirrored(obs: jax.Array, mirror: Signed) -> jax.Array:
    return jnp.concatenate([obs, mirrored(obs, mirror)])


def gradient_step(
    learner: Learner,
    minibatch: Samples,
    is_first: jax.Array | bool,
    old_log_std: jax.Array,
    schedule: Schedule,
    objective: Objective,
) -> tuple[Learner, dict[str, jax.Array]]:
    """Take one Adam step on a minibatch."""
    gradient, config = jax.grad(ppo_loss, has_aux=True), objective.config
    grads, metrics = gradient(learner.params, minibatch, old_log_std, objective)
    if objective.tied:
        grads = symmetrized(grads, objective.tied)
    squares = jnp.stack([jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(grads)])
    norm = jnp.sqrt(squares.sum())
    steps, optimizer = ADAM.update(clip_gradient(grads, config), learner.optimizer)
    # An update's first minibatch has a KL of zero at any learning rate, so it must not adapt it.
    kl = jnp.where(is_first, config.target_kl, metrics["ppo/kl"])
    lr_gain, lr = learning_rate(learner, kl, schedule, config)
    steps["log_std"] *= config.std_lr_factor
    params = jax.tree.map(lambda value, step: value - lr * step, learner.params, steps)
    bounds = jnp.array([jnp.minimum(config.min_std, config.init_std), config.max_std])
    params["log_std"] = jnp.clip(params["log_std"], *jnp.log(bounds))
    finite = jnp.isfinite(
        jnp.append(jnp.stack([metrics[name] for name in checked_losses(objective)]), squares)
    )
    metrics |= {"ppo/grad_norm": norm, "ppo/lr": lr, "finite": finite}
    return learner.replace(params=params, optimizer=optimizer, lr_gain=lr_gain), metrics


def clip_gradient(grads: Params, config: Ppo) -> Params:
    """Clip by the global norm. With separate clips, a large value loss cannot starve the actor."""

    def clipped(part: Any) -> Any:
        return optax.clip_by_global_norm(config.max_grad_norm).update(part, optax.EmptyState())[0]

    if config.grad_clip == "joint":
        return clipped(grads)
    actor = {name: part for name, part in grads.items() if name != "critic"}
    return clipped(actor) | {"critic": clipped(grads["critic"])}


def learning_rate(
    learner: Learner, kl: jax.Array, schedule: Schedule, config: Ppo
) -> tuple[jax.Array, jax.Array]:
    """Return the KL-adaptive gain and the learning rate for one step, as `ppo.schedule` says."""
    base = schedule.lr * learner.lr_cut
    if config.schedule != "adaptive":
        return learner.lr_gain, base * (schedule.remaining if config.schedule == "linear" else 1)
    change = jnp.where(
        kl > 2 * config.target_kl, 1 / 1.5, jnp.where(kl < config.target_kl / 2, 1.5, 1)
    )
    low = jnp.minimum(config.min_lr / schedule.lr, 1)
    high = config.max_lr / schedule.lr if config.max_lr is not None else config.max_lr_factor
    gain = jnp.clip(learner.lr_gain * change, low, high)
    return gain, base * gain


def first_non_finite(
    learner: Learner,
    rollout: Steps,
    schedule: Schedule,
    objective: Objective,
    mirrors: Mirrors | None,
) -> tuple[str, Callable[[], jax.Array]] | None:
    """Name an update's first non-finite loss or gradient, with a function to recompute it."""
    learner, grouped, order, _ = prepare_minibatches(learner, rollout, objective, mirrors)
    old_log_std = learner.params["log_std"]
    take_step = jax.jit(functools.partial(gradient_step, objective=objective))
    for number, members in enumerate(order):
        minibatch = take_members(grouped, members)
        after, metrics = take_step(learner, minibatch, number == 0, old_log_std, schedule)
        if not metrics["finite"].all():
            break
        learner = after
    else:
        return None
    index = int(metrics["finite"].argmin())

    def quantity() -> jax.Array:
        gradient = jax.grad(ppo_loss, has_aux=True)
        grads, parts = gradient(learner.params, minibatch, old_log_std, objective)
        losses = [parts[name] for name in checked_losses(objective)]
        return [*losses, *jax.tree.leaves(grads)][index]

    return checked_names(learner.params, objective)[index], quantity
