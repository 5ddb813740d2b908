"""The experience that an algorithm learns from."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.env.protocol import Info, Metrics, Observations
from rlpipe.learn.frames import Frames


class Rollout(struct.PyTreeNode):
    """The steps of one iteration. Arrays are [time, world, ...]; observations are raw, by group."""

    vectors: Observations  # `obs` without the images
    frames: dict[str, Frames]  # the images, by name
    carry: jax.Array  # before the step
    action: jax.Array
    extras: Any  # the third result of the algorithm's `act`
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    final_obs: Observations  # after the step, and before any reset
    metrics: Metrics
    info: Info
    trace: dict[str, jax.Array]  # the environment's `trace` before the step, for incidents
    images_of: tuple[tuple[str, str], ...] = struct.field(pytree_node=False)  # (group, image)
    replayed: Any = None  # what the algorithm's `replay` drew from its buffer

    @property
    def obs(self) -> Observations:
        """The observations that `act` received, by group, including each step's images."""
        obs = dict(self.vectors)
        for group, name in self.images_of:
            images = self.frames[name].by_step(self.frames[name].images)
            obs[group] = jnp.concatenate([obs[group], images], axis=-1)
        return obs

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended with this step."""
        return self.terminated | self.truncated

    @property
    def valid(self) -> jax.Array:
        """False where a guard found a NaN or an extreme value. Do not learn from those steps."""
        return ~self.info.fault.found


def step_mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean over the steps [time, world] that `mask` selects, or NaN if there are none."""
    chosen = jnp.where(mask.reshape(mask.shape + (1,) * (values.ndim - 2)), values, 0)
    return chosen.sum(axis=(0, 1), dtype=jnp.float32) / mask.sum()
