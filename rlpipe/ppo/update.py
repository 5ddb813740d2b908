"""One PPO update: epochs of minibatch steps on a rollout."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from rlpipe.config.schema import Ppo
from rlpipe.env import keys
from rlpipe.ppo.loss import Samples, ppo_loss
from rlpipe.ppo.normalizer import Normalizer
from rlpipe.ppo.policy import Networks, Params, Policy
from rlpipe.ppo.rollout import Transition
from rlpipe.ppo.samples import Mirrors, draw_members, into_groups, make_samples, take_members

ADAM = optax.scale_by_adam()
CHECKED_LOSSES = ("loss/policy", "loss/value", "ppo/entropy")


class Learner(struct.PyTreeNode):
    params: Params
    optimizer: Any
    normalizers: dict[str, Normalizer]  # "actor" and "critic"
    lr_gain: jax.Array  # the adaptive rule's factor on ppo.lr
    lr_cut: jax.Array  # what rollbacks have left of the learning rate and its ceiling
    key: jax.Array

    @property
    def policy(self) -> Policy:
        return Policy(self.params["actor"], self.params["log_std"], self.normalizers["actor"])


class Pace(struct.PyTreeNode):
    """Arguments rather than constants, so that runs which differ in them share one compilation."""

    lr: Any
    remaining: Any  # share of the run


def new_learner(
    key: jax.Array, actor_obs: jax.Array, critic_obs: jax.Array, networks: Networks, config: Ppo
) -> Learner:
    key, (init_key,) = keys.split(key, 1)
    params = networks.init(init_key, actor_obs, critic_obs, config.init_std)
    normalizers = {"actor": Normalizer.around(actor_obs), "critic": Normalizer.around(critic_obs)}
    return Learner(params, ADAM.init(params), normalizers, jnp.ones(()), jnp.ones(()), key)


def checked_names(params: Params) -> list[str]:
    """What `first_bad` in an update's metrics counts through."""
    paths = [path for path, _ in jax.tree.leaves_with_path(params)]
    gradients = [f"gradient.{jax.tree_util.keystr(p, simple=True, separator='.')}" for p in paths]
    return ["loss.policy", "loss.value", "loss.entropy", *gradients]


def update(
    learner: Learner,
    rollout: Transition,
    pace: Pace,
    networks: Networks,
    config: Ppo,
    mirrors: Mirrors | None = None,
) -> tuple[Learner, dict[str, jax.Array]]:
    key, (order_key,) = keys.split(learner.key, 1)
    samples, explained = make_samples(
        learner.params, learner.normalizers, rollout, networks, config, mirrors
    )
    grouped = into_groups(samples, config.minibatches, recurrent=networks.carry_size > 0)
    old_log_std = learner.params["log_std"]

    def step(learner: Learner, members: jax.Array) -> tuple[Learner, dict[str, jax.Array]]:
        minibatch = take_members(grouped, members)
        return descend(learner, minibatch, old_log_std, pace, networks, config)

    order = draw_members(order_key, grouped.valid.shape[1], config)
    trained, history = jax.lax.scan(step, learner, order)

    bad = ~history.pop("finite")
    kept = jax.tree.map(lambda old, new: jnp.where(bad.any(), old, new), learner, trained)
    valid = ~rollout.outcome.fault.found
    normalizers = {
        "actor": learner.normalizers["actor"].update(rollout.actor_obs, valid),
        "critic": learner.normalizers["critic"].update(rollout.critic_obs, valid),
    }
    # The first minibatch still has the weights that acted, so it must give the same actions.
    drift = history.pop("drift")[0]
    metrics = {name: values.mean() for name, values in history.items()} | {
        "ppo/explained_variance": explained,
        "policy/std": jnp.exp(kept.params["log_std"]).mean(),
        "guard/rejected_update": bad.any(),
        "first_bad": bad.argmax() % bad.shape[1],
    }
    if networks.carry_size:
        metrics["guard/carry_error"] = drift
    return kept.replace(normalizers=normalizers, key=key), metrics


def descend(
    learner: Learner,
    minibatch: Samples,
    old_log_std: jax.Array,
    pace: Pace,
    networks: Networks,
    config: Ppo,
) -> tuple[Learner, dict[str, jax.Array]]:
    gradient = jax.grad(ppo_loss, has_aux=True)
    grads, metrics = gradient(learner.params, minibatch, old_log_std, networks, config)
    squares = jnp.stack([jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(grads)])
    norm = jnp.sqrt(squares.sum())
    shrink = config.max_grad_norm / jnp.maximum(norm, config.max_grad_norm)
    steps, optimizer = ADAM.update(jax.tree.map(lambda g: g * shrink, grads), learner.optimizer)
    lr_gain, lr = learning_rate(learner, metrics["ppo/kl"], pace, config)
    params = jax.tree.map(lambda value, step: value - lr * step, learner.params, steps)
    params["log_std"] = jnp.clip(
        params["log_std"], *jnp.log(jnp.array([config.min_std, config.max_std]))
    )
    finite = jnp.isfinite(
        jnp.append(jnp.stack([metrics[name] for name in CHECKED_LOSSES]), squares)
    )
    metrics |= {"ppo/grad_norm": norm, "ppo/lr": lr, "finite": finite}
    return learner.replace(params=params, optimizer=optimizer, lr_gain=lr_gain), metrics


def learning_rate(
    learner: Learner, kl: jax.Array, pace: Pace, config: Ppo
) -> tuple[jax.Array, jax.Array]:
    """The adaptive rule's new gain, and the rate for this step."""
    base = pace.lr * learner.lr_cut
    if config.schedule != "adaptive":
        return learner.lr_gain, base * (pace.remaining if config.schedule == "linear" else 1)
    change = jnp.where(
        kl > 2 * config.target_kl, 1 / 1.5, jnp.where(kl < config.target_kl / 2, 1.5, 1)
    )
    low = jnp.minimum(config.min_lr / pace.lr, 1)
    high = config.max_lr / pace.lr if config.max_lr else 3
    gain = jnp.clip(learner.lr_gain * change, low, high)
    return gain, base * gain
