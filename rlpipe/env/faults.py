"""Finding a world's first bad value: a NaN, an infinity, or one beyond the limits in `guards`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.config.schema import Guards


class Fault(struct.PyTreeNode):
    """The place and the value of a world's first bad number."""

    quantity: jax.Array  # an index into the env's list of quantities, or -1 if all is well
    element: jax.Array
    value: jax.Array

    @property
    def found(self) -> jax.Array:
        """Whether there is a bad number."""
        return self.quantity >= 0

    def or_else(self, later: "Fault") -> "Fault":
        """This fault if one was found, and otherwise the later one."""
        return jax.tree.map(lambda a, b: jnp.where(self.found, a, b), self, later)


def limit_of(quantity: str, guards: Guards) -> float:
    """The largest magnitude that the guards allow in a quantity."""
    if quantity.startswith("task.rewards."):
        return guards.max_reward
    return guards.max_observation if quantity.startswith("task.") else guards.max_state


def first_fault(values: Mapping[str, jax.Array], names: Sequence[str], guards: Guards) -> Fault:
    """Find one world's first bad number. `values` are in the order of their computation."""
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
