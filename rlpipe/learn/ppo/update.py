"""One PPO update: epochs of minibatch steps on a rollout."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from rlpipe.config.algorithms import Ppo
from rlpipe.env import keys
from rlpipe.env.protocol import Signed
from rlpipe.learn.algorithm import FIRST_BAD, REJECTED
from rlpipe.learn.normalizer import Normalizer
from rlpipe.learn.ppo.equivariance import Mirrors, mirrored, symmetric_start, symmetrized
from rlpipe.learn.ppo.loss import Objective, Samples, loss_name, ppo_loss
from rlpipe.learn.ppo.policy import Params, Policy
from rlpipe.learn.ppo.samples import (
    Steps,
    draw_members,
    into_groups,
    make_samples,
    take_members,
)
from rlpipe.learn.ppo.stages import least_std, staged, updates_made
from rlpipe.trees import named

ADAM = optax.scale_by_adam()


class Learner(struct.PyTreeNode):
    """PPO's state."""

    params: Params
    optimizer: Any
    normalizers: dict[str, Normalizer]  # "actor" and "critic"
    lr_gain: jax.Array  # the adaptive rule's factor on ppo.lr
    lr_cut: jax.Array  # what rollbacks have left of the learning rate and its ceiling
    key: jax.Array
    average: Any = None  # of the actor's weights over recent updates, with ppo.average_over

    @property
    def policy(self) -> Policy:
        return Policy(self.params["actor"], self.params["log_std"], self.normalizers["actor"])


class Schedule(struct.PyTreeNode):
    """Arguments rather than constants, so that runs which differ in them share one compilation."""

    lr: Any
    remaining: Any  # share of the run


def new_learner(key: jax.Array, obs: dict[str, jax.Array], objective: Objective) -> Learner:
    """`obs` has first observations for "actor" and "critic"."""
    key, (init_key,) = keys.split(key, 1)
    config = objective.config
    params = objective.networks.init(init_key, obs["actor"], obs["critic"], config.init_std)
    if tied := objective.tied:
        params = symmetric_start(params, tied)
        obs = {role: _with_images(rows, tied[role]) for role, rows in obs.items()}
    normalizers = {role: Normalizer.around(rows) for role, rows in obs.items()}
    average = params["actor"] if config.average_over > 1 else None
    gains = jnp.ones(()), jnp.ones(())
    return Learner(params, ADAM.init(params), normalizers, *gains, key, average)


def checked_losses(objective: Objective) -> list[str]:
    """The metrics that must stay finite."""
    return ["loss/policy", "loss/value", "ppo/entropy", *map(loss_name, objective.losses)]


def checked_names(params: Params, objective: Objective) -> list[str]:
    """What FIRST_BAD in an update's metrics counts through."""
    losses = [f"loss.{name.partition('/')[2]}" for name in checked_losses(objective)]
    return [*losses, *named(params, "gradient.")]


def minibatches(
    learner: Learner, rollout: Steps, objective: Objective, mirrors: Mirrors | None
) -> tuple[Samples, jax.Array, jax.Array]:
    """The grouped samples, the members of each minibatch, and the critic's explained variance."""
    networks, config = objective.networks, objective.config
    samples, explained = make_samples(
        learner.params, learner.normalizers, rollout, networks, config, mirrors
    )
    grouped = into_groups(samples, config.minibatches, recurrent=networks.carry_size > 0)
    order_key = keys.split(learner.key, 1)[1][0]
    return grouped, draw_members(order_key, grouped.valid.shape[1], config), explained


def update(
    learner: Learner,
    rollout: Steps,
    schedule: Schedule,
    objective: Objective,
    mirrors: Mirrors | None = None,
) -> tuple[Learner, dict[str, jax.Array]]:
    """All epochs on one rollout. If any loss or gradient is not finite, the weights stay."""
    objective = staged(objective, learner.optimizer.count)
    grouped, order, explained = minibatches(learner, rollout, objective, mirrors)
    key, old_log_std = keys.split(learner.key, 1)[0], learner.params["log_std"]

    def step(learner: Learner, inputs: Any) -> tuple[Learner, dict[str, jax.Array]]:
        minibatch = take_members(grouped, inputs[0])
        return descend(learner, minibatch, inputs[1], old_log_std, schedule, objective)

    trained, history = jax.lax.scan(step, learner, (order, jnp.arange(len(order)) == 0))

    bad = ~history.pop("finite")
    kept = jax.tree.map(lambda old, new: jnp.where(bad.any(), old, new), learner, trained)
    normalizers = _updated_normalizers(learner, rollout, objective)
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
    average = _averaged(kept, objective.config)
    return kept.replace(normalizers=normalizers, key=key, average=average), metrics


def _updated_normalizers(
    learner: Learner, rollout: Steps, objective: Objective
) -> dict[str, Normalizer]:
    seen = {"actor": rollout.actor_obs, "critic": rollout.critic_obs}
    valid, until = rollout.valid, objective.config.normalize_steps
    if tied := objective.tied:  # or the weights' symmetry would not be the policy's
        seen = {role: _with_images(obs, tied[role]) for role, obs in seen.items()}
        valid, until = jnp.concatenate([valid, valid]), until and 2 * until
    return {role: learner.normalizers[role].update(obs, valid, until) for role, obs in seen.items()}


def _with_images(obs: jax.Array, mirror: Signed) -> jax.Array:
    return jnp.concatenate([obs, mirrored(obs, mirror)])


def _averaged(learner: Learner, config: Ppo) -> Any:
    """Over the last tenth of the updates, so as not to lag, and at most `ppo.average_over`."""
    if learner.average is None:
        return None
    share = 1 / jnp.clip(updates_made(config, learner.optimizer.count) / 10, 1, config.average_over)
    return optax.incremental_update(learner.params["actor"], learner.average, share)


def descend(
    learner: Learner,
    minibatch: Samples,
    first: jax.Array | bool,
    old_log_std: jax.Array,
    schedule: Schedule,
    objective: Objective,
) -> tuple[Learner, dict[str, jax.Array]]:
    """One step of Adam. Before the `first` of an update the KL is zero, whatever the rate."""
    gradient, config = jax.grad(ppo_loss, has_aux=True), objective.config
    grads, metrics = gradient(learner.params, minibatch, old_log_std, objective)
    if objective.tied:
        grads = symmetrized(grads, objective.tied)
    squares = jnp.stack([jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(grads)])
    norm = jnp.sqrt(squares.sum())
    # Each has a clip of its own, so that a large value loss does not starve the actor.
    actor = _clipped({name: g for name, g in grads.items() if name != "critic"}, config)
    clipped = actor | {"critic": _clipped(grads["critic"], config)}
    steps, optimizer = ADAM.update(clipped, learner.optimizer)
    kl = jnp.where(first, config.target_kl, metrics["ppo/kl"])
    lr_gain, lr = learning_rate(learner, kl, schedule, config)
    steps["log_std"] *= config.std_lr_factor
    params = jax.tree.map(lambda value, step: value - lr * step, learner.params, steps)
    bounds = jnp.array([least_std(config, learner.optimizer.count), config.max_std])
    params["log_std"] = jnp.clip(params["log_std"], *jnp.log(bounds))
    finite = jnp.isfinite(
        jnp.append(jnp.stack([metrics[name] for name in checked_losses(objective)]), squares)
    )
    metrics |= {"ppo/grad_norm": norm, "ppo/lr": lr, "finite": finite}
    return learner.replace(params=params, optimizer=optimizer, lr_gain=lr_gain), metrics


def _clipped(grads: Any, config: Ppo) -> Any:
    norm = jnp.sqrt(sum(jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(grads)))
    shrink = config.max_grad_norm / jnp.maximum(norm, config.max_grad_norm)
    return jax.tree.map(lambda leaf: leaf * shrink, grads)


def learning_rate(
    learner: Learner, kl: jax.Array, schedule: Schedule, config: Ppo
) -> tuple[jax.Array, jax.Array]:
    """The adaptive rule's new gain, and the rate for this step."""
    base = schedule.lr * learner.lr_cut
    if config.schedule != "adaptive":
        return learner.lr_gain, base * (schedule.remaining if config.schedule == "linear" else 1)
    change = jnp.where(
        kl > 2 * config.target_kl, 1 / 1.5, jnp.where(kl < config.target_kl / 2, 1.5, 1)
    )
    low = jnp.minimum(config.min_lr / schedule.lr, 1)
    high = config.max_lr / schedule.lr if config.max_lr else config.max_lr_factor
    gain = jnp.clip(learner.lr_gain * change, low, high)
    return gain, base * gain


def first_bad(
    learner: Learner,
    rollout: Steps,
    schedule: Schedule,
    objective: Objective,
    mirrors: Mirrors | None,
) -> tuple[str, Callable[[], jax.Array]] | None:
    """The first loss or gradient of an update that is not finite, and a function to compute it."""
    objective = staged(objective, learner.optimizer.count)
    grouped, order, _ = minibatches(learner, rollout, objective, mirrors)
    old_log_std = learner.params["log_std"]
    take_step = jax.jit(functools.partial(descend, objective=objective))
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
        return [*(parts[name] for name in checked_losses(objective)), *jax.tree.leaves(grads)][
            index
        ]

    return checked_names(learner.params, objective)[index], quantity
