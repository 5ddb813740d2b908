"""The settings of PPO that change as it learns. `count` is that of the optimizer's steps."""

import jax
import jax.numpy as jnp

from rlpipe.config.algorithms import CAUTION_RAMP, MIN_STD, Ppo
from rlpipe.learn.ppo.loss import Objective


def updates_made(config: Ppo, count: jax.Array) -> jax.Array:
    return count / (config.epochs * config.minibatches)


def staged(objective: Objective, count: jax.Array) -> Objective:
    """The objective of the update that begins now."""
    config, updates = objective.config, updates_made(objective.config, count)
    if objective.hint_weight is not None:
        left = jnp.maximum(1 - updates / config.hint_for, 0)
        objective = objective._replace(hint_weight=objective.hint_weight * left**2)
    return objective._replace(config=_polished(_refined(config, updates), updates))


def _refined(config: Ppo, updates: jax.Array) -> Ppo:
    """After `ppo.refine_after` updates: longer horizons, a smaller KL, and growing caution.

    Without that stage, `ppo.caution` is whole from the start.
    """
    if config.refine_after is None:
        return config
    early = {name: getattr(config, name) for name in ("gamma", "gae_lambda", "target_kl")}
    later = {name: 1 - (1 - value) / config.refine_factor for name, value in early.items()}
    later["target_kl"] = config.target_kl / config.refine_factor
    late = updates >= config.refine_after
    values = {name: jnp.where(late, later[name], early[name]) for name in early}
    share = (updates / config.refine_after - 1) / (config.caution_ramp or CAUTION_RAMP)
    values["caution"] = config.caution * jnp.clip(share, 0, 1)
    return config.model_copy(update=values)


def _polished(config: Ppo, updates: jax.Array) -> Ppo:
    """After `ppo.polish_after` updates: a KL that is smaller again."""
    if config.polish_after is None:
        return config
    factor = jnp.where(updates >= config.polish_after, config.refine_factor, 1)
    return config.model_copy(update={"target_kl": config.target_kl / factor})


def least_std(config: Ppo, count: jax.Array) -> jax.Array | float:
    """`ppo.min_std`, until `ppo.polish_after` updates have been made."""
    floor = min(config.min_std or MIN_STD, config.init_std)
    if config.polish_after is None:
        return floor
    late = updates_made(config, count) >= config.polish_after
    return jnp.where(late, min(floor, MIN_STD), floor)
