"""Finding the first non-finite or absurd number among a world's quantities."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.config.schema import Guards


class Fault(struct.PyTreeNode):
    """Where a world's first bad number is, and what it is."""

    quantity: jax.Array  # an index into the env's list of quantities, or -1 if all is well
    element: jax.Array
    value: jax.Array

    @property
    def found(self) -> jax.Array:
        return self.quantity >= 0

    def or_else(self, later: "Fault") -> "Fault":
        return jax.tree.map(lambda a, b: jnp.where(self.found, a, b), self, later)


def limit_of(quantity: str, guards: Guards) -> float:
    if quantity.startswith("task.rewards."):
        return guards.max_reward
    return guards.max_observation if quantity.startswith("task.") else guards.max_state


def first_fault(values: Mapping[str, jax.Array], names: Sequence[str], guards: Guards) -> Fault:
    """`values` are in the order in which they were computed, so the first fault is the cause."""
    sizes = [value.size for value in values.values()]
    flat = jnp.concatenate([value.ravel() for value in values.values()])
    limits = np.repeat([limit_of(name, guards) for name in values], sizes).astype(np.float32)
    places = jnp.where(jnp.abs(flat) <= limits, len(flat), jnp.arange(len(flat)))
    first = places.min()
    quantities = np.append(np.repeat([names.index(name) for name in values], sizes), -1)
    elements = np.concatenate([*map(np.arange, sizes), [0]])
    return Fault(
        quantity=jnp.asarray(quantities)[first],
        element=jnp.asarray(elements)[first],
        value=jnp.append(flat, 0.0)[first],
    )


def zeroed(fault: Fault, tree: Any) -> Any:
    """One world's arrays, or zeros in their place if it has a fault."""
    return jax.tree.map(lambda value: jnp.where(fault.found, jnp.zeros_like(value), value), tree)
