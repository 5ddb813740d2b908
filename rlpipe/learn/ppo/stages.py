"""The settings of PPO that change as it learns. `count` is that of the optimizer's steps."""

import jax
import jax.numpy as jnp

from rlpipe.config.algorithms import MIN_STD, Ppo
from rlpipe.learn.ppo.loss import Objective


def updates_made(config: Ppo, count: jax.Array) -> jax.Array:
    return count / (config.epochs * config.minibatches)


def staged(objective: Objective, count: jax.Array) -> Objective:
    """The objective of the update that begins now."""
    config, updates = objective.config, updates_made(objective.config, count)
    if objective.hint_weight is not None:
        left = jnp.maximum(1 - updates / config.hint_for, 0)
        objective = objective._replace(hint_weight=objective.hint_weight * left**2)
    return objective._replace(config=_refined(config, updates))


def _refined(config: Ppo, updates: jax.Array) -> Ppo:
    """After `ppo.refine_after` updates: longer horizons, a smaller KL, and growing caution."""
    if config.refine_after is None:
        return config.model_copy(update={"caution": 0})
    early = {name: getattr(config, name) for name in ("gamma", "gae_lambda", "target_kl")}
    later = {name: 1 - (1 - value) / config.refine_factor for name, value in early.items()}
    later["target_kl"] = config.target_kl / config.refine_factor
    late = updates >= config.refine_after
    values = {name: jnp.where(late, later[name], early[name]) for name in early}
    values["caution"] = config.caution * jnp.clip((updates / config.refine_after - 1) / 3, 0, 1)
    return config.model_copy(update=values)


def least_std(config: Ppo, count: jax.Array) -> jax.Array | float:
    """`ppo.min_std`, until `ppo.min_std_for` updates have been made."""
    floor = min(config.min_std or MIN_STD, config.init_std)
    if config.min_std_for is None:
        return floor
    late = updates_made(config, count) >= config.min_std_for
    return jnp.where(late, min(floor, MIN_STD), floor)
