"""Converting between a pytree and named arrays. The names are part of the checkpoint format."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

Arrays = Mapping[str, np.ndarray]


def is_key(leaf: Any) -> bool:
    """Whether a leaf is one of JAX's typed random keys, which NumPy cannot hold."""
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def named(tree: Any, prefix: str = "") -> dict[str, Any]:
    """A tree's leaves, by their dotted paths."""
    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def to_arrays(tree: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """A tree's leaves as NumPy arrays, by their dotted paths."""
    return {name: np.asarray(plain(leaf)) for name, leaf in named(tree, prefix).items()}


def misfits(shapes: Any, arrays: Arrays, prefix: str) -> list[str]:
    """One message for each shape that differs between a tree and the arrays under `prefix`."""
    bare = jax.eval_shape(lambda tree: jax.tree.map(plain, tree), shapes)
    wanted = {name: leaf.shape for name, leaf in named(bare, prefix).items() if leaf.size}
    saved = {name: array.shape for name, array in arrays.items() if name.startswith(prefix)}
    return [
        f"{name} was {saved.get(name, 'absent')} and is now {wanted.get(name, 'absent')}"
        for name in {**wanted, **saved}
        if wanted.get(name) != saved.get(name)
    ]


def from_arrays(shapes: Any, arrays: Arrays, prefix: str) -> Any:
    """A tree like `shapes`, with the values of the arrays whose names start with `prefix`."""

    def value(name: str, leaf: Any) -> Any:
        if is_key(leaf):
            return jax.random.wrap_key_data(jax.numpy.asarray(arrays[name]), dtype=leaf.dtype)
        return np.asarray(arrays[name] if leaf.size else np.zeros(leaf.shape), leaf.dtype)

    leaves = [value(name, leaf) for name, leaf in named(shapes, prefix).items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def plain(leaf: Any) -> Any:
    """The raw data of a typed random key. Any other leaf is returned as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf
