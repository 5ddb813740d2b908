"""A camera's images over a rollout, with each frame kept once."""

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.env.protocol import Image

BLANK = -1


class Frames(struct.PyTreeNode):
    """The distinct frames of each world, and which of them each step showed."""

    images: jax.Array  # [frame, world, pixel]
    shown: jax.Array  # [time, world]: an index into `images`, or BLANK for an image of zeros

    @classmethod
    def of_each_step(cls, images: jax.Array) -> "Frames":
        """Frames from the images [time, world, pixel] of all steps, repeats included."""
        return cls(images, jnp.broadcast_to(jnp.arange(len(images))[:, None], images.shape[:2]))

    def by_step(self, values: jax.Array, blank: jax.Array | float = 0) -> jax.Array:
        """Spread `values` [frame, world, n] over the steps, as [time, world, n]."""
        shown = jnp.take_along_axis(values, jnp.maximum(self.shown, 0)[..., None], axis=0)
        return jnp.where((self.shown == BLANK)[..., None], blank, shown)


class FrameBuffer(struct.PyTreeNode):
    """Collects each world's distinct frames during a rollout, from which `Frames` is made."""

    images: jax.Array  # [frame, world, pixel]
    last: jax.Array  # [world]: the index of the latest frame, or BLANK before the first

    @classmethod
    def empty(cls, image: Image, steps: int, worlds: int) -> "FrameBuffer":
        """An empty buffer with room for all the frames that a camera makes in `steps` steps."""
        count = 1 + -(-(steps - 1) // image.period)
        return cls(jnp.zeros((count, worlds, image.height * image.width)), jnp.full(worlds, BLANK))

    def add(self, image: jax.Array) -> tuple["FrameBuffer", jax.Array]:
        """Store the images [world, pixel] that are new. Returns the buffer, and their indices."""
        latest = jnp.take_along_axis(self.images, jnp.maximum(self.last, 0)[None, :, None], axis=0)
        not_blank = image.any(axis=1)
        new = not_blank & (image != latest[0]).any(axis=1)
        last = self.last + new
        put = jax.vmap(lambda own, at, frame: own.at[at].set(frame, mode="drop"), (1, 0, 0), 1)
        images = put(self.images, jnp.where(new, last, len(self.images)), image)
        return FrameBuffer(images, last), jnp.where(not_blank, last, BLANK)
