"""Random keys that are cheap to compile. They work with all of `jax.random`.

On a CPU, XLA turns every use of JAX's default generator into a loop of its own. A task draws
in dozens of places, which made up most of its compile time. This generator is a few integer
operations that fuse with their surroundings: a Feistel network over the 64-bit key and a
counter, with MurmurHash3's finaliser as its round function. It is good enough for simulation,
but not for cryptography.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

GOLDEN = np.uint32(0x9E3779B9)
SPLIT, FOLD, BITS = (np.uint32(tag) for tag in (0x243F6A88, 0x85A308D3, 0x13198A2E))


def _mix(value: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser. It is traced often, and `lax` traces faster than operators."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, None)):
        value = lax.bitwise_xor(value, lax.shift_right_logical(value, np.uint32(shift)))
        value = lax.mul(value, np.uint32(factor)) if factor else value
    return value


def _hash(key: jax.Array, counter: jax.Array, purpose: np.uint32) -> tuple[jax.Array, jax.Array]:
    first, second = (lax.index_in_dim(key, index, keepdims=False) for index in (0, 1))
    left = lax.add(first, _mix(lax.add(lax.add(second, purpose), lax.mul(counter, GOLDEN))))
    right = lax.add(second, _mix(lax.bitwise_xor(left, counter)))
    return lax.add(left, _mix(lax.add(right, GOLDEN))), right


def _counters(shape: Sequence[int]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _derive(key: jax.Array, counter: jax.Array, purpose: np.uint32) -> jax.Array:
    left, right = _hash(key, counter[..., None], purpose)
    return jnp.where(np.array([True, False]), left, right)


def _bits(key: jax.Array, width: int, shape: Sequence[int]) -> jax.Array:
    left, right = _hash(key, _counters(shape), BITS)
    if width == 64:
        return left.astype(jnp.uint64) << np.uint64(32) | right
    return left.astype(f"uint{width}")


GENERATOR = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.array([0, seed]).astype(jnp.uint32),
    split=jax.jit(lambda key, shape: _derive(key, _counters(shape), SPLIT), static_argnums=1),
    fold_in=jax.jit(lambda key, data: _derive(key, jnp.uint32(data), FOLD)),
    random_bits=jax.jit(_bits, static_argnums=(1, 2)),
    name="rlpipe",
    tag="rlpipe",
)


def split(state: jax.Array | np.ndarray, count: int) -> tuple[jax.Array, jax.Array]:
    """Advance a generator's state, which is two uint32. Returns the new state and `count` keys."""
    keys = jax.random.split(to_key(state), count + 1)
    return jax.random.key_data(keys[0]), keys[1:]


def states(state: jax.Array | np.ndarray, count: int) -> jax.Array:
    """The states of `count` independent generators."""
    return jax.random.key_data(split(state, count)[1])


def to_state(key: jax.Array | np.ndarray) -> jax.Array:
    """A generator's state from any JAX key, typed or raw."""
    typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jnp.asarray(jax.random.key_data(key) if typed else key)[-2:]


def to_key(state: jax.Array | np.ndarray) -> jax.Array:
    """A key for `jax.random` from a generator's state."""
    return jax.random.wrap_key_data(jnp.asarray(state), impl=GENERATOR)
