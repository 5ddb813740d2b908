"""MLPs that are left-right symmetric by construction.

A hidden layer's mirror image is its units in reverse order. Weights that equal their own image then
answer a mirrored input with the mirrored output, and they stay so under Adam as long as each
gradient is averaged with its image. The networks remain plain MLPs.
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
        "actor": {"trunk": _image(params["actor"]["trunk"], mirrors["actor"], action)},
        "critic": _image(params["critic"], mirrors["critic"], value),
        "log_std": params["log_std"][action[0]],
    }
    own = {name: params[name] for name in image}
    return params | jax.tree.map(lambda one, other: share * (one + other), own, image)


def symmetric_start(params: Params, mirrors: Mirrors) -> Params:
    """Make random initial weights symmetric, keeping their variance."""
    return symmetrized(params, mirrors, 0.5**0.5) | {"log_std": params["log_std"]}


def _image(layers: dict[str, Any], inputs: Signed, outputs: Signed) -> dict[str, Any]:
    """The mirror image of an MLP's weights."""
    names = [f"Dense_{depth}" for depth in range(len(layers))]
    sides = [inputs, *(_hidden(len(layers[name]["bias"])) for name in names[:-1]), outputs]
    return {
        name: {
            "kernel": mirrored(mirrored(layers[name]["kernel"].T, before).T, after),
            "bias": mirrored(layers[name]["bias"], after),
        }
        for name, before, after in zip(names, sides, sides[1:], strict=False)
    }


def _hidden(width: int) -> Signed:
    return np.arange(width)[::-1], np.ones(width)
