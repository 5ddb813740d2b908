"""For debug=collapse: statistics of each observation and each layer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.ppo.policy import Networks
from rlpipe.ppo.rollout import Transition
from rlpipe.ppo.update import Learner


def deep_statistics(
    networks: Networks, sizes: dict[str, int], before: Learner, after: Learner, rollout: Transition
) -> dict[str, jax.Array]:
    metrics = {}
    parts = jnp.split(rollout.critic_obs, np.cumsum(list(sizes.values()))[:-1], axis=-1)
    for name, values in zip(sizes, parts, strict=True):
        for statistic in (jnp.mean, jnp.std, jnp.min, jnp.max):
            metrics[f"debug/obs/{name}/{statistic.__name__}"] = statistic(values)
    old = jax.tree.leaves(before.params)
    for (path, weights), earlier in zip(jax.tree.leaves_with_path(after.params), old, strict=True):
        metrics[f"debug/layer/{_name(path)}/rms"] = _rms(weights)
        metrics[f"debug/layer/{_name(path)}/change"] = _rms(weights - earlier)
    inputs: dict[str, tuple[Any, ...]] = {
        "actor": (
            networks.actor,
            rollout.carry[0],
            after.normalizers["actor"](rollout.actor_obs[0]),
        ),
        "critic": (networks.critic, after.normalizers["critic"](rollout.critic_obs[0])),
    }
    for role, (module, *arguments) in inputs.items():
        _, caught = module.apply(
            {"params": after.params[role]}, *arguments, capture_intermediates=True
        )
        for path, output in jax.tree.leaves_with_path(caught["intermediates"]):
            layer = _name(path).partition("__call__")[0].rstrip(".")
            if layer:
                metrics[f"debug/layer/{role}.{layer}/output_rms"] = _rms(output)
    return metrics


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _rms(values: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.mean(jnp.square(values)))
