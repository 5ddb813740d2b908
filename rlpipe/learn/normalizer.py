"""Running mean and variance of observations."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.env.protocol import Input
from rlpipe.learn import counter

MIN_STD = 1e-4  # a constant channel gives zeros, not amplified rounding errors
CLIP, RAW_CLIP = 10.0, 100.0  # the bounds on standardised values, and on unnormalised ones


class Normalizer(struct.PyTreeNode):
    """Standardises each channel by its running mean and variance.

    The mean is stored relative to `origin`, a typical value. In float32, the mean of a channel that
    hovers around 1e6 could not take small updates.
    """

    origin: jax.Array
    mean: jax.Array
    var: jax.Array
    count: jax.Array  # a `counter` per channel, since a warm start may add new channels
    # The factors of `network.emphasis` by channel, or () if all are one.
    emphasis: tuple[float, ...] = struct.field(pytree_node=False, default=())
    clip: float = struct.field(pytree_node=False, default=CLIP)

    @classmethod
    def around(cls, samples: jax.Array) -> "Normalizer":
        """A normaliser whose origin is the mean of `samples` (rows, n), and whose std is one."""
        origin = samples[0] + jnp.mean(samples - samples[0], axis=0)
        count = jnp.zeros((2, len(origin)), jnp.uint32)
        return cls(origin, jnp.zeros_like(origin), jnp.ones_like(origin), count)

    @classmethod
    def identity(cls, size: int) -> "Normalizer":
        """A normaliser that only clips extreme values, until it is updated."""
        return cls.around(jnp.zeros((1, size))).replace(clip=RAW_CLIP)

    def __call__(self, values: jax.Array) -> jax.Array:
        """Standardise, and multiply by `emphasis`. The result is a network's input."""
        standard = self.standardize(values)
        return standard * np.array(self.emphasis, np.float32) if self.emphasis else standard

    def standardize(self, values: jax.Array) -> jax.Array:
        """Subtract the mean, divide by the std, and clip."""
        return jnp.clip((values - self.origin - self.mean) / self.std, -self.clip, self.clip)

    def restore(self, standard: jax.Array) -> jax.Array:
        """The inverse of `standardize`."""
        return standard * self.std + self.mean + self.origin

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each channel, on the host."""
        return np.asarray(self.origin) + np.asarray(self.mean), np.sqrt(np.asarray(self.var))

    @property
    def std(self) -> jax.Array:
        """The standard deviation of each channel, at least `MIN_STD`."""
        return jnp.maximum(jnp.sqrt(self.var), MIN_STD)

    def update(self, values: jax.Array, valid: jax.Array, until: int | None = None) -> "Normalizer":
        """Merge in the valid rows of `values`, by the parallel formula of Chan et al.

        A channel is frozen once it has seen `until` rows.
        """
        axes = tuple(range(valid.ndim))
        added = valid.sum()

        def average(terms: jax.Array) -> jax.Array:
            return jnp.where(valid[..., None], terms, 0).sum(axes) / jnp.maximum(added, 1)

        shifted = values - self.origin
        mean = average(shifted)
        var = average(jnp.square(shifted - mean))
        count = counter.add(self.count, added)
        share = added / jnp.maximum(counter.to_float(count), 1)
        if until:
            share *= counter.to_float(self.count) < until
        gap = mean - self.mean
        return self.replace(
            mean=self.mean + share * gap,
            var=self.var + share * (var - self.var + (1 - share) * jnp.square(gap)),
            count=count,
        )


def emphasis_of(terms: Sequence[Input], factors: Mapping[str, float]) -> tuple[float, ...]:
    """The factor of `network.emphasis` for each channel of some terms, or () if all are one."""
    spread = [factors.get(name, 1) for name, size, frames in terms for _ in range(size * frames)]
    return tuple(spread) if set(spread) != {1} else ()
