"""A rollout's metrics. One that is undefined in an iteration is NaN, and is not logged."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from rlpipe.env.protocol import Metrics
from rlpipe.env.training_env import TrainingEnv
from rlpipe.learn.rollout import Rollout, step_mean


def summarize(env: TrainingEnv, rollout: Rollout, action_clip: float) -> Metrics:
    """Means of episodes, reward terms, terminations and task metrics, and the guards' counts."""
    info, valid, names = rollout.info, rollout.valid, env.names
    ended = rollout.done & valid

    def named(prefix: str, names: Sequence[str], values: jax.Array) -> Metrics:
        return {f"{prefix}/{name}": values[index] for index, name in enumerate(names)}

    columns = [rollout.metrics[name][..., None] for name in names.metrics]
    own = jnp.concatenate([jnp.zeros((*valid.shape, 0)), *columns], axis=-1)
    return {
        "episode/return": step_mean(info.episode_return, ended),
        "episode/length": step_mean(info.episode_length, ended),
        "episode/count": ended.sum(),
        "reward/total": step_mean(rollout.reward, valid) / env.control_dt,
        **named("reward", names.rewards, step_mean(info.rewards, valid)),
        **named("termination", names.causes, step_mean(info.causes, ended)),
        **named("task", names.metrics, step_mean(own, valid)),
        **{f"task/{name}": step_mean(rollout.metrics[name], ended) for name in names.final_metrics},
        "policy/saturation": step_mean(jnp.abs(rollout.action) >= action_clip, valid).mean(),
        "guard/bad_steps": (~valid).sum(),
        "guard/overflows": (info.overflow != 0).sum(),
    }
