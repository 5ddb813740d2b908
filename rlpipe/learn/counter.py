"""A count that stays exact far past 2^32, in JAX's 32-bit integers."""

import jax
import jax.numpy as jnp
import numpy as np


def from_int(value: int) -> np.ndarray:
    return np.array(divmod(value, 2**32), np.uint32)


def to_int(counter: jax.Array | np.ndarray) -> int:
    high, low = np.asarray(counter).tolist()
    return high * 2**32 + low


def to_float(counter: jax.Array) -> jax.Array:
    return counter[0].astype(jnp.float32) * 2.0**32 + counter[1].astype(jnp.float32)


def add(counter: jax.Array, amount: jax.Array | int) -> jax.Array:
    low = counter[1] + jnp.asarray(amount, jnp.uint32)
    return jnp.stack([counter[0] + (low < counter[1]), low])
