"""Generalised advantage estimation (Schulman et al., 2016)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp


def gae(
    reward: jax.Array,
    value: jax.Array,
    final_value: jax.Array,
    terminated: jax.Array,
    done: jax.Array,
    valid: jax.Array,
    gamma: float,
    gae_lambda: float,
) -> jax.Array:
    """Advantages by GAE. Arrays are [time, row].

    `final_value` is the value of the state that a step led to, before any reset. A time-out
    bootstraps from it and a termination does not. No advantage looks past its episode's end.
    """
    td_errors = jnp.where(valid, reward + gamma * jnp.where(terminated, 0, final_value) - value, 0)

    def earlier(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        td_error, ended = step
        advantage = td_error + gamma * gae_lambda * jnp.where(ended, 0, later)
        return advantage, advantage

    return jax.lax.scan(earlier, jnp.zeros_like(td_errors[0]), (td_errors, done), reverse=True)[1]


def successor_values(
    value: jax.Array,
    critic: Callable[[jax.Array], jax.Array],
    final_obs: jax.Array,
    truncated: jax.Array,
) -> jax.Array:
    """The value of the state that each step led to, as [time, row].

    That is the next step's value, except at the last step and at time-outs. Only those go through
    `critic`. Each pass evaluates one such step per row, so that no sample leaves its device.
    """
    times = jnp.arange(len(value))[:, None]

    def fill(work: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, missing = work
        first = missing.argmax(axis=0)
        chosen = missing & (times == first)
        obs = jnp.where(chosen[..., None], final_obs, 0).sum(axis=0)
        return jnp.where(chosen, critic(obs), values), missing & ~chosen

    start = jnp.roll(value, -1, axis=0), truncated | (times == len(value) - 1)
    return jax.lax.while_loop(lambda work: work[1].any(), fill, start)[0]


def masked_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The mean of the valid values, or zero if there are none."""
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def masked_var(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The variance of the valid values."""
    return masked_mean(jnp.square(values - masked_mean(values, valid)), valid)


def standardize(advantage: jax.Array, valid: jax.Array) -> jax.Array:
    """Scale advantages to zero mean and unit std. If all are equal, they become zeros."""
    std = jnp.sqrt(masked_var(advantage, valid))
    return (advantage - masked_mean(advantage, valid)) / jnp.maximum(std, 1e-4)
