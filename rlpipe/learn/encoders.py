"""Encoders, which turn images into features for the actor. docs/cameras.md shows the interface."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.learn.networks import elu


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
        for channels, kernel in zip(self.channels, self.kernels, strict=True):
            maps = elu(nn.Conv(channels, (kernel, kernel), strides=2)(maps))
        rows, height, width, channels = maps.shape
        if self.spatial_softmax:
            places = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
            weights = nn.softmax(4 * jnp.swapaxes(maps.reshape(rows, -1, channels), 1, 2))
            maps = weights @ np.stack(places, axis=-1).reshape(-1, 2).astype(np.float32)
        return nn.LayerNorm()(nn.Dense(self.features)(maps.reshape(rows, -1)))
