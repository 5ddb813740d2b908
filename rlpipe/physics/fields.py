"""Per-world model fields, made to mean the same on every engine.

No engine runs mj_setConst: the constants that set how soft constraints are stay those of the
nominal model. The few derived fields that would make the dynamics wrong are recomputed here.
"""

import operator

import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from rlpipe.errors import UserError, suggest
from rlpipe.physics.interface import Fields
from rlpipe.robots.geometry import all_colliders, ancestry


def nominal(model: mujoco.MjModel, name: str) -> np.ndarray:
    if name not in MODEL_FIELDS:
        raise UserError(f"'{name}' is no model field that can vary. {suggest(name, MODEL_FIELDS)}")
    value = np.asarray(operator.attrgetter(name)(model))
    if value.dtype.kind != "f":
        raise UserError(f"'{name}' holds integers; only real-valued model fields can vary.")
    return value.astype(np.float32)


def with_derived(model: mujoco.MjModel, fields: Fields) -> Fields:
    fields = dict(fields)
    if "body_mass" in fields:
        carries = np.zeros((model.nbody, model.nbody), np.float32)
        for body in range(model.nbody):
            carries[body, [0, *ancestry(model, body)]] = 1
        fields["body_subtreemass"] = fields["body_mass"] @ carries
    if "geom_size" in fields:  # bounds that are sure to hold the resized geoms
        ratios = fields["geom_size"] / np.where(model.geom_size > 0, model.geom_size, np.inf)
        growth = jnp.maximum(ratios.max(axis=-1), 1)
        fields["geom_rbound"] = nominal(model, "geom_rbound") * growth
        halves = np.array([0, 0, 0, 1, 1, 1], bool)
        fields["geom_aabb"] = nominal(model, "geom_aabb") * jnp.where(halves, growth[..., None], 1)
    return fields


def for_lean_model(model: mujoco.MjModel, lean: mujoco.MjModel, fields: Fields) -> Fields:
    """Without the rows of the geoms that the lean model has left out."""
    if lean is model:
        return fields
    rows = np.array(all_colliders(model), int)
    return {n: value[:, rows] if n.startswith("geom_") else value for n, value in fields.items()}
