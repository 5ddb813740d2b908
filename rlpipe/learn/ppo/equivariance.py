"""MLPs that are left-right symmetric by construction.

A hidden layer is mirrored by reversing the order of its units. Weights that equal their mirror
image then map a mirrored input to the mirrored output. Adam preserves this equivariance as long as
each gradient is averaged with its mirror image. The networks remain plain MLPs.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlpipe.env.protocol import Signed
from rlpipe.learn.ppo.policy import Params

Mirrors = Mapping[str, Signed]  # for "actor", "critic", "action" and each "groups.NAME"


def mirrored(values: jax.Array, mirror: Signed) -> jax.Array:
    """Apply a mirror map to the last axis."""
    order, sign = mirror
    return values[..., order] * np.asarray(sign, np.float32)


def symmetrized(params: Params, mirrors: Mirrors, share: float = 0.5) -> Params:
    """Add their mirror image to weights or gradients, and multiply by `share`."""
    action, value = mirrors["action"], (np.arange(1), np.ones(1))
    image = {
        "actor": {"trunk": _mirrored_mlp(params["actor"]["trunk"], mirrors["actor"], action)},
        "critic": _mirrored_mlp(params["critic"], mirrors["critic"], value),
        "log_std": params["log_std"][action[0]],
    }
    own = {name: params[name] for name in image}
    return params | jax.tree.map(lambda one, other: share * (one + other), own, image)


def symmetric_start(params: Params, mirrors: Mirrors) -> Params:
    """Make random initial weights symmetric, keeping their variance."""
    return symmetrized(params, mirrors, 0.5**0.5) | {"log_std": params["log_std"]}


def _mirrored_mlp(layers: dict[str, Any], inputs: Signed, outputs: Signed) -> dict[str, Any]:
    """The mirror image of an MLP's weights."""
    names = [f"Dense_{depth}" for depth in range(len(layers))]
    sides = [inputs, *(_hidden_mirror(len(layers[name]["bias"])) for name in names[:-1]), outputs]
    return {
        name: {
            "kernel": mirrored(mirrored(layers[name]["kernel"].T, before).T, after),
            "bias": mirrored(layers[name]["bias"], after),
        }
        for name, before, after in zip(names, sides, sides[1:], strict=False)
    }


def _hidden_mirror(width: int) -> Signed:
    return np.arange(width)[::-1], np.ones(width)
