"""A rollout summed up as metrics. One that is undefined in an iteration is NaN, and not logged."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.env import Env
from rlpipe.ppo.normalizer import Normalizer
from rlpipe.ppo.rollout import Transition


def summarize(env: Env, rollout: Transition, normalizer: Normalizer) -> dict[str, jax.Array]:
    outcome = rollout.outcome
    valid = ~outcome.fault.found
    ended = outcome.done & valid

    def mean(values: jax.Array, mask: jax.Array) -> jax.Array:
        chosen = jnp.where(mask.reshape(mask.shape + (1,) * (values.ndim - 2)), values, 0)
        return chosen.sum(axis=(0, 1), dtype=jnp.float32) / mask.sum()

    def named(prefix: str, names: Mapping | list, values: jax.Array) -> dict[str, jax.Array]:
        return {f"{prefix}/{name}": values[index] for index, name in enumerate(names)}

    squares = mean(jnp.square(normalizer(rollout.critic_obs)), valid)
    by_term = jnp.split(squares, np.cumsum(list(env.sizes.values()))[:-1])
    return {
        "episode/return": mean(outcome.episode_return, ended),
        "episode/length": mean(outcome.episode_length, ended),
        "episode/count": ended.sum(),
        "reward/total": mean(outcome.reward, valid) / env.task.control_dt,
        **named("reward", env.rewards, mean(outcome.rewards, valid)),
        **named("termination", env.causes, mean(outcome.causes, ended)),
        **named("task", env.metrics, mean(outcome.metrics, valid)),
        **named("obs_scale", env.sizes, jnp.sqrt(jnp.stack([part.mean() for part in by_term]))),
        "policy/saturation": mean(jnp.abs(rollout.action) >= env.task.action_clip, valid).mean(),
        "guard/bad_steps": (~valid).sum(),
        "guard/overflows": outcome.overflow.sum(),
    }
