"""Fitting a posed robot's physics to training: its floor, solver, servos and contacts."""

import mujoco

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import adapt, geometry, stage, timestep
from rlpipe.robots.description import is_biped
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import anatomy, rotors, servos
from rlpipe.robots.infer.anatomy import Parts


def tune_physics(
    draft: Draft, parts: Parts, config: RobotConfig, control_dt: float, whole_body: bool
) -> None:
    """Apply the physics settings of `config` to the draft, and infer those that it leaves open."""
    spec, changes, feet = draft.spec, draft.changes, parts.feet
    if not stage.find_floor(spec):
        model, data = draft.compile()
        solid = geometry.all_colliders(model)
        lowest = geometry.bottom(model, data, solid) if solid and not feet else 0
        stage.add_floor(
            spec, min(0, round(lowest, 3), *stage.height_field_minima(model, data)), changes
        )
    adapt.tune_solver(spec, config, control_dt, changes)
    model, data = draft.compile()
    base = model.body(parts.base).id
    soles = [g for foot in feet for g in anatomy.sole_geoms(model, data, model.body(foot).id)]
    sole_names = [model.geom(geom).name for geom in soles]
    if config.control == "position":
        _add_servos(draft, model, data, parts, soles, config, whole_body)
    if feet:
        if config.collisions == "none":
            raise UserError("robot.collisions=none would let the robot fall through the floor.")
        adapt.tune_feet(spec, sole_names, config, changes)
    adapt.choose_collisions(spec, model, base, soles, config.collisions or "all", changes)
    model, data = draft.compile()
    rotors.set_passive_forces(draft, model, data, config)
    rotors.add_armature(draft, model, data, config)
    adapt.set_margins(spec, model, config, changes)
    adapt.simplify_shapes(spec, model, sole_names, config, changes)
    model, data = draft.compile()
    adapt.exclude_overlaps(spec, model, data, base, changes)
    timestep.fit_to_springs(draft, model, data, control_dt)
    timestep.damp_springs(draft, model, data)


def _add_servos(
    draft: Draft,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    parts: Parts,
    soles: list[int],
    config: RobotConfig,
    whole_body: bool,
) -> None:
    base, ends = model.body(parts.base).id, parts.ends(model)
    height = data.xpos[base, 2] - geometry.bottom(model, data, soles) if parts.feet else None
    limbs = anatomy.limb_joints(model, ends)
    wheels = anatomy.wheels(model, data, ends) if parts.feet else {}
    if height and limbs:
        if config.armature is None:
            inertia = model.body_subtreemass[base] * height**2
            rotors.reduce_armature(draft, model, limbs, inertia)
            model, data = draft.compile()
        height = max(height, 0.9 * anatomy.leg_reach(model, data, ends))
    limbs, biped = None if whole_body else limbs, is_biped(parts.feet)
    servos.install_servos(draft, model, data, base, config, limbs, height, biped, wheels)
