"""Model fields that vary between worlds, with the same meaning on every engine.

A world behaves like a model that was compiled with its values, with one exception: what the
compiler derives in the reference pose keeps its nominal value. That covers the softness of
constraints, the anchors of closed loops, and the rest lengths of tendons.
"""

import copy
import operator
import re
from collections.abc import Collection

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from rlpipe.errors import UserError, suggest
from rlpipe.physics.interface import Fields
from rlpipe.robots.geometry import Joint, all_colliders, ancestry

# Inputs in MjData, which vary and reach the engines just as the model's fields do.
INPUTS = ("xfrc_applied", "qfrc_applied", "mocap_pos", "mocap_quat")
# Terms can read these, but they have no part in the physics.
INERT = re.compile(r"light_|mat_|\w+_(rgba|user)$|numeric_data|tuple_objprm|tendon_width|cam_ipd")
REFUSED = {
    "body_subtreemass|dof_M0|dof_length": "it follows from body_mass and body_inertia. Vary those",
    "geom_rbound|geom_aabb|bvh_aabb": "it follows from geom_size. Vary that",
    "body_margin": "it follows from geom_margin. Vary that",
    "cam_(pos0|poscom0|mat0)": "it follows from cam_pos and cam_quat. Vary those",
    "actuator_(length0|acc0|lengthrange)": "the compiler works it out. Vary actuator_gear",
    "cam_(fovy|intrinsic|sensorsize|distortion)": "it has no effect. See task.cameras",
    "geom_fluid": "the compiler works it out. Vary opt.density or opt.viscosity",
    "key_.*": "episodes start from the keyframe as it is. Use a reset event",
    "sensor_noise": "MuJoCo never applies it. Set `noise` on the observation term",
    "actuator_delay": "engines keep no history. Use task.actuation.latency",
    "sensor_(delay|interval)": "engines keep no history. Set `delay` on the observation term",
    ".*_springyield": "engines do not keep plastic deformation",
    "flex.*|wrap_.*": "the compiler builds further tables from it",
    "opt.o_.*": "it overrules all contacts. Vary geom_solref, geom_friction and the like",
    "opt.(ccd|noslip|sleep)_tolerance": "it is a setting of the solver, and not of the world",
}
# Where a model has zeros in these, the compiler and the engines leave the feature out.
SWITCHES = re.compile(
    r"body_gravcomp|\w+_(frictionloss|damping|stiffness|armature|adhesion|surfacevel)(poly)?$"
    r"|opt.(density|viscosity|wind)"
)
# A range, and the flag that the compiler sets wherever that range is not empty.
RANGES = {
    "jnt_range": "jnt_limited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "tendon_range": "tendon_limited",
    "tendon_actfrcrange": "tendon_actfrclimited",
    "actuator_ctrlrange": "actuator_ctrllimited",
    "actuator_forcerange": "actuator_forcelimited",
    "actuator_actrange": "actuator_actlimited",
}
NEGLIGIBLE = 1e-10  # replaces a zero that would switch a feature off
UNBOUNDED = np.array([-1e9, 1e9], np.float32)


def nominal(model: mujoco.MjModel, name: str) -> np.ndarray:
    """The model's own value of a field that can vary."""
    if name in INPUTS:
        return getattr(mujoco.MjData(model), name).astype(np.float32)
    if name not in MODEL_FIELDS:
        raise UserError(f"'{name}' is no model field that can vary. {suggest(name, MODEL_FIELDS)}")
    value = np.asarray(operator.attrgetter(name)(model))
    if value.dtype.kind != "f":
        raise UserError(f"'{name}' holds integers; only real-valued model fields can vary.")
    return value.astype(np.float32)


def require_variable(name: str) -> None:
    """Refuse a field whose per-world values would be ignored, or would contradict the others."""
    for pattern, reason in REFUSED.items():
        if re.fullmatch(pattern, name):
            raise UserError(f"'{name}' cannot vary between worlds: {reason}.")


def as_compiled(name: str, value: jax.Array) -> jax.Array:
    """The field's value, normalised if it is a quaternion or an axis, as the compiler would do."""
    if not name.endswith(("quat", "jnt_axis")):
        return value
    return value / jnp.linalg.norm(value, axis=-1, keepdims=True)


def for_engine(model: mujoco.MjModel, lean: mujoco.MjModel, fields: Fields) -> Fields:
    """Convert `model`'s per-world fields to those of the `lean` model, and add the derived ones.

    The first axis of each field is the world.
    """
    for name in fields:
        require_variable(name)
    fields = {name: value for name, value in fields.items() if value.size and not INERT.match(name)}
    fields |= _derived(model, fields)
    if lean is model:
        return fields
    rows = np.array(all_colliders(model), int)
    return {n: value[:, rows] if n.startswith("geom_") else value for n, value in fields.items()}


def primed(model: mujoco.MjModel, names: Collection[str]) -> mujoco.MjModel:
    """A copy of the model in which every feature that the named fields could switch on is on.

    An engine is built from this copy. Each world's own values then replace the placeholders.
    """
    model = copy.copy(model)
    off = [name for name in names if SWITCHES.match(name) and not nominal(model, name).all()]
    for name in off:
        owner, value = model.opt if "." in name else model, operator.attrgetter(name)(model)
        stand_in = np.where(np.equal(value, 0), NEGLIGIBLE, value)
        setattr(owner, name.removeprefix("opt."), stand_in if stand_in.ndim else float(stand_in))
    if off:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    for name in set(names) & set(RANGES):
        rows = _without_range(model, name)
        getattr(model, RANGES[name])[rows] = True
        getattr(model, name)[rows] = UNBOUNDED
    return model


def _derived(model: mujoco.MjModel, fields: Fields) -> Fields:
    """The fields that the compiler derives from `fields`, such as subtree masses and bounds."""
    derived = {}
    if "body_mass" in fields:
        carries = np.zeros((model.nbody, model.nbody), np.float32)
        for body in range(model.nbody):
            carries[body, [0, *ancestry(model, body)]] = 1
        derived["body_subtreemass"] = fields["body_mass"] @ carries
    if "geom_size" in fields:  # bounds that are sure to hold the resized geoms
        ratios = fields["geom_size"] / np.where(model.geom_size > 0, model.geom_size, np.inf)
        growth = jnp.maximum(ratios.max(axis=-1), 1)
        derived["geom_rbound"] = nominal(model, "geom_rbound") * growth
        halves = np.array([0, 0, 0, 1, 1, 1], bool)
        derived["geom_aabb"] = nominal(model, "geom_aabb") * jnp.where(halves, growth[..., None], 1)
    for name in sorted(set(fields) & set(RANGES)):
        if (rows := _without_range(model, name)).any():
            empty = rows & (fields[name][..., 0] >= fields[name][..., 1])
            derived[name] = jnp.where(empty[..., None], UNBOUNDED, fields[name])
    mocap = np.flatnonzero(model.body_mocapid >= 0)
    for part in ("pos", "quat"):
        if len(mocap) and f"body_{part}" in fields and f"mocap_{part}" not in fields:
            derived[f"mocap_{part}"] = fields[f"body_{part}"][:, mocap]
    return derived


def _without_range(model: mujoco.MjModel, name: str) -> np.ndarray:
    """The rows that have no range in the model, and could be given one."""
    rows = ~getattr(model, RANGES[name]).astype(bool) & ~getattr(model, name).any(axis=1)
    if name.startswith("jnt_"):
        rows &= np.isin(model.jnt_type, [int(Joint.mjJNT_HINGE), int(Joint.mjJNT_SLIDE)])
    if name == "actuator_actrange":
        rows &= model.actuator_actnum > 0
    return rows
