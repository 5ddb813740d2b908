"""The clipped PPO objective (Schulman et al., 2017)."""

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.schema import Ppo
from rlpipe.ppo.advantages import masked_mean
from rlpipe.ppo.policy import Networks, Params, entropy, kl_divergence, log_prob


class Samples(struct.PyTreeNode):
    """Axes: time, row. Without a carry, every step is a sequence of its own."""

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
    target: jax.Array


def ppo_loss(
    params: Params, samples: Samples, old_log_std: jax.Array, networks: Networks, config: Ppo
) -> tuple[jax.Array, dict[str, jax.Array]]:
    _, mean = networks.unroll(params["actor"], samples.carry[0], samples.actor_obs, samples.done)
    ratio = jnp.exp(log_prob(samples.action, mean, params["log_std"]) - samples.old_log_prob)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    gain = jnp.minimum(ratio * samples.advantage, clipped * samples.advantage)
    value = networks.value(params["critic"], samples.critic_obs)

    policy_loss = -masked_mean(gain, samples.valid)
    value_loss = masked_mean(jnp.square(value - samples.target), samples.valid)
    bonus = entropy(params["log_std"])
    total = policy_loss + config.value_weight * value_loss - config.entropy * bonus

    acted = samples.valid & samples.acted
    divergence = kl_divergence(samples.old_mean, old_log_std, mean, params["log_std"])
    drift = jnp.abs(mean - samples.old_mean) / (1 + jnp.abs(samples.old_mean))
    return total, {
        "loss/policy": policy_loss,
        "loss/value": value_loss,
        "loss/total": total,
        "ppo/entropy": bonus,
        "ppo/kl": masked_mean(divergence, acted),
        "ppo/clip_fraction": masked_mean(ratio != clipped, acted),
        "drift": jnp.where(acted[..., None], drift, 0).max(),
    }
