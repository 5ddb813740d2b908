"""From a rollout to training samples, and from those to minibatches."""

from collections.abc import Mapping
from dataclasses import field

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.sections.algorithms import Ppo
from rlpipe.learn.frames import Frames
from rlpipe.learn.normalizer import Normalizer
from rlpipe.learn.ppo.advantages import gae, masked_var, standardize, successor_values
from rlpipe.learn.ppo.equivariance import Mirrors, mirrored
from rlpipe.learn.ppo.loss import Samples
from rlpipe.learn.ppo.policy import Networks, Params, log_prob

RETURNS = "returns"  # the key of the returns' normaliser, with ppo.normalize_values


class Steps(struct.PyTreeNode):
    """The part of a rollout that PPO reads. Arrays are [time, row, ...]; observations are raw."""

    actor_obs: jax.Array
    critic_obs: jax.Array
    final_critic_obs: jax.Array
    carry: jax.Array
    mean: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    done: jax.Array
    valid: jax.Array
    groups: dict[str, jax.Array] = field(default_factory=dict)  # those that loss terms read
    frames: dict[str, Frames] = field(default_factory=dict)  # the images, which `actor_obs` lacks


def make_samples(
    params: Params,
    normalizers: Mapping[str, Normalizer],
    rollout: Steps,
    networks: Networks,
    config: Ppo,
    mirrors: Mirrors | None,
) -> tuple[Samples, jax.Array, dict[str, Normalizer]]:
    """Compute advantages and value targets, and with `mirrors`, append mirrored samples.

    Returns the samples, the critic's explained variance, and the normalisers. Of those, only the
    returns' normaliser is updated here.
    """
    valid, scale = rollout.valid, normalizers.get(RETURNS)

    def critic(normalised: jax.Array) -> jax.Array:
        output = networks.value(params["critic"], normalised)
        return scale.restore(output) if scale else output

    critic_obs = normalizers["critic"](rollout.critic_obs)
    value = critic(critic_obs)
    final_value = successor_values(
        value,
        lambda obs: critic(normalizers["critic"](obs[None]))[0],
        rollout.final_critic_obs,
        rollout.done & ~rollout.terminated & valid,
    )
    advantage = gae(
        reward=rollout.reward,
        value=value,
        final_value=final_value,
        terminated=rollout.terminated,
        done=rollout.done,
        valid=valid,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
    )
    target = value + advantage
    explained = 1 - masked_var(advantage, valid) / (masked_var(target, valid) + 1e-12)
    if scale:
        scale = scale.update(target[..., None], valid)
        value, target = scale.standardize(value), scale.standardize(target)
    if config.normalize_advantages == "batch":
        advantage = standardize(advantage, valid)

    def clean(values: jax.Array) -> jax.Array:
        """Zero the faulty steps. A weight of zero would not do: zero times NaN is NaN."""
        return jnp.where(valid[..., None], values, 0)

    action, mean = clean(rollout.action), clean(rollout.mean)
    samples = Samples(
        actor_obs=clean(normalizers["actor"](rollout.actor_obs)),
        critic_obs=clean(critic_obs),
        carry=rollout.carry,
        done=rollout.done,
        valid=valid,
        acted=jnp.ones_like(valid),
        action=action,
        old_mean=mean,
        old_log_prob=log_prob(action, mean, params["log_std"]),
        advantage=advantage,
        target=target,
        old_value=value,
        groups={name: clean(values) for name, values in rollout.groups.items()},
        frames=rollout.frames,
    )
    if mirrors:
        # A mirrored sample keeps the original's `old_log_prob` (Mittal et al., 2024).
        mirror_images = samples.replace(
            actor_obs=clean(normalizers["actor"](mirrored(rollout.actor_obs, mirrors["actor"]))),
            critic_obs=clean(
                normalizers["critic"](mirrored(rollout.critic_obs, mirrors["critic"]))
            ),
            action=mirrored(action, mirrors["action"]),
            acted=jnp.zeros_like(valid),
            groups={n: mirrored(obs, mirrors[f"groups.{n}"]) for n, obs in samples.groups.items()},
        )
        samples = jax.tree.map(lambda *parts: jnp.concatenate(parts), samples, mirror_images)
    return samples, explained, {**normalizers, **({RETURNS: scale} if scale else {})}


def into_groups(samples: Samples, minibatches: int, recurrent: bool) -> Samples:
    """Reshape samples to [time, group, member]. A minibatch takes one member of each group.

    Members are neighbouring steps of one world, or neighbouring worlds when sequences must stay
    whole. So a minibatch covers the batch evenly, and no sample leaves its device.
    """

    def regroup(values: jax.Array) -> jax.Array:
        steps, rows, *rest = values.shape
        if recurrent:
            return values.reshape(steps, rows // minibatches, minibatches, *rest)
        return values.swapaxes(0, 1).reshape(1, steps * rows // minibatches, minibatches, *rest)

    grouped = jax.tree.map(regroup, samples)
    return grouped.replace(carry=grouped.carry[:1])


def draw_members(key: jax.Array, groups: int, config: Ppo) -> jax.Array:
    """Draw each minibatch's members, as (minibatches, groups). An epoch uses each member once."""
    starts = jax.random.randint(key, (config.epochs, 1, groups), 0, config.minibatches)
    members = (starts + jnp.arange(config.minibatches)[:, None]) % config.minibatches
    return members.reshape(-1, groups)


def take_members(grouped: Samples, members: jax.Array) -> Samples:
    """The minibatch that has the given member of each group."""
    take = jax.vmap(lambda group, member: group[:, member], in_axes=(1, 0), out_axes=1)
    return jax.tree.map(lambda values: take(values, members), grouped)
