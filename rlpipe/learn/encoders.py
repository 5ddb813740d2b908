"""Encoders, which turn images into features for the actor. docs/cameras.md shows the interface."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.learn.networks import elu


class StridedConv(nn.Module):
    """`nn.Conv` with a stride of 2, as a matrix product of patches.

    On a CPU, training is slower with XLA's own convolution.
    """

    channels: int
    kernel: int

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        size, (_, height, width, depth) = self.kernel, maps.shape
        weights = self.param(
            "kernel", nn.initializers.lecun_normal(), (size, size, depth, self.channels)
        )
        # The extent of the patches' top-left corners.
        rows, columns = (2 * ((n - 1) // 2) + 1 for n in (height, width))
        padding = (max(span + size - 1 - n, 0) for span, n in ((rows, height), (columns, width)))
        maps = jnp.pad(maps, [(0, 0), *((n // 2, n - n // 2) for n in padding), (0, 0)])
        patches = [
            jax.lax.slice(
                maps, (0, y, x, 0), (len(maps), y + rows, x + columns, depth), (1, 2, 2, 1)
            )
            for y, x in np.ndindex(size, size)
        ]
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return jnp.concatenate(patches, axis=-1) @ weights.reshape(-1, self.channels) + bias


class Conv(nn.Module):
    """Convolutions of stride 2 and a dense layer: images (rows, height, width) -> (rows, features).

    With `spatial_softmax`, the dense layer gets the position at which each channel peaks.
    """

    channels: Sequence[int] = (8, 16)
    kernels: Sequence[int] = (4, 3)
    features: int = 32
    spatial_softmax: bool = False

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        maps = 4 * images[..., None] - 2  # about unit variance
        for depth, (channels, kernel) in enumerate(zip(self.channels, self.kernels, strict=True)):
            maps = elu(StridedConv(channels, kernel, name=f"Conv_{depth}")(maps))
        rows, height, width, channels = maps.shape
        if self.spatial_softmax:
            places = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
            weights = nn.softmax(4 * jnp.swapaxes(maps.reshape(rows, -1, channels), 1, 2))
            maps = weights @ np.stack(places, axis=-1).reshape(-1, 2).astype(np.float32)
        return nn.LayerNorm()(nn.Dense(self.features)(maps.reshape(rows, -1)))
