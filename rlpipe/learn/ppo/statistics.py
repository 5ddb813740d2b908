"""Statistics of each observation term and, for debug=collapse, of each layer."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.protocol import Input
from rlpipe.learn.normalizer import Normalizer
from rlpipe.learn.ppo.policy import Networks
from rlpipe.learn.ppo.samples import Steps
from rlpipe.learn.ppo.update import Learner
from rlpipe.learn.rollout import step_mean
from rlpipe.trees import named


def obs_scales(
    terms: Sequence[Input], normalizer: Normalizer, rollout: Steps
) -> dict[str, jax.Array]:
    """The RMS of each of the critic's normalised terms, which is near 1 in stable training."""
    squares = _by_term(
        terms, step_mean(jnp.square(normalizer.standardize(rollout.critic_obs)), rollout.valid)
    )
    scales = jnp.sqrt(jnp.stack([part.mean() for part in squares.values()]))
    return {f"obs_scale/{name}": scales[index] for index, name in enumerate(squares)}


def deep_statistics(
    networks: Networks, terms: Sequence[Input], before: Learner, after: Learner, rollout: Steps
) -> dict[str, jax.Array]:
    """Each raw observation term's range, and the RMS of each layer's weights, change and output."""
    metrics = {}
    for name, values in _by_term(terms, rollout.critic_obs).items():
        for statistic in (jnp.mean, jnp.std, jnp.min, jnp.max):
            metrics[f"debug/obs/{name}/{statistic.__name__}"] = statistic(values)
    earlier = named(before.params)
    for name, weights in named(after.params).items():
        metrics[f"debug/layer/{name}/rms"] = _rms(weights)
        metrics[f"debug/layer/{name}/change"] = _rms(weights - earlier[name])
    vectors = after.normalizers["actor"](rollout.actor_obs)
    seen = networks.with_features(after.params["actor"], vectors, rollout.frames)
    inputs: dict[str, tuple[Any, ...]] = {
        "actor": (networks.actor, rollout.carry[0], seen[0]),
        "critic": (networks.critic, after.normalizers["critic"](rollout.critic_obs[0])),
    }
    for role, (module, *arguments) in inputs.items():
        _, caught = module.apply(
            {"params": after.params[role]}, *arguments, capture_intermediates=True
        )
        for name, output in named(caught["intermediates"]).items():
            if layer := name.partition("__call__")[0].rstrip("."):
                metrics[f"debug/layer/{role}.{layer}/output_rms"] = _rms(output)
    return metrics


def _by_term(terms: Sequence[Input], values: jax.Array) -> dict[str, jax.Array]:
    parts = jnp.split(values, np.cumsum([size * frames for _, size, frames in terms])[:-1], axis=-1)
    return {term.name: part for term, part in zip(terms, parts, strict=True)}


def _rms(values: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.mean(jnp.square(values)))
