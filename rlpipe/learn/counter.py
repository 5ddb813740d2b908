"""A 64-bit counter, stored as two uint32 (high, low) since JAX runs without 64-bit types."""

import jax
import jax.numpy as jnp


def to_float(counter: jax.Array) -> jax.Array:
    """The count as a float32."""
    return counter[0].astype(jnp.float32) * 2.0**32 + counter[1].astype(jnp.float32)


def add(counter: jax.Array, amount: jax.Array | int) -> jax.Array:
    """Add an amount below 2^32, with carry."""
    low = counter[1] + jnp.asarray(amount, jnp.uint32)
    return jnp.stack([counter[0] + (low < counter[1]), low])
