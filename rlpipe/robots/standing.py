"""Putting a legged robot on its feet: upright, facing +x, at the origin."""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import geometry, reframe, stage
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import anatomy, axes, limbs, pose, servos, stance


def turn_upright(draft: Draft, base_name: str, config: RobotConfig) -> dict[str, str]:
    """Give the base a frame with +x forward and +z up, at the hips. Returns `Agent.axes`."""
    model, data = draft.compile()
    base = model.body(base_name).id
    found = limbs.find_limbs(model, data, base)
    if config.feet:
        named = model.body_weldid[anatomy.named_feet(model, config.feet)]
        found = [limb for limb in found if limb.end in named]
    legs = limbs.likely_legs(model, found)
    own = axes.find_axes(model, data, base, legs, config)
    origin, turned = np.zeros(3), not np.array_equal(own.rotation, np.eye(3))
    if turned:
        draft.changes.append(
            f"Turned the base's frame to +x forward and +z up. In the file, {own}."
        )
    if legs:
        hips = geometry.to_local(
            data, base, np.mean([leg.hip(model, data) for leg in legs], axis=0)
        )
        if hips @ own.up > 0.6 * legs[0].length(model, data):
            origin = hips.round(4)
            draft.changes.append(f"Moved the origin of '{base_name}' from the ground to the hips.")
    if turned or origin.any():
        reframe.move_base_frame(draft.spec, base_name, own.rotation, origin)
    if turned or data.xmat[base, 8] < 0.9:
        model, data = draft.compile()
        data.joint(model.body_jntadr[base]).qpos[3:] = [1, 0, 0, 0]
        draft.set_pose(model, data.qpos)
    return {"up": axes.name_of(own.up), "forward": axes.name_of(own.forward), "found": str(own)}


def stand(draft: Draft, base_name: str, config: RobotConfig, keyed: bool) -> list[str]:
    """Put the robot on the ground in its default pose, and return the names of its feet.

    The file's keyframe is kept if there is one (`keyed`), unless its legs are at zero.
    """
    model, data = draft.compile()
    base = model.body(base_name).id
    feet = anatomy.find_feet(model, data, base, config)
    root = model.jnt_qposadr[model.body_jntadr[base]]
    legs = model.jnt_qposadr[[j for foot in feet for j in geometry.joints_to(model, foot)]]
    planned = servos.planned_motors(model, data, base, None, config)
    qpos, driven = data.qpos.copy(), [motor.joint for motor in planned]
    if not keyed or np.allclose(qpos[legs], model.qpos0[legs]):
        qpos[root + 3 : root + 7] = [1, 0, 0, 0]
        qpos = stance.find_stance(model, qpos, feet, driven)
        qpos = pose.with_overrides(model, qpos, config)
    data = geometry.posed(model, stance.close_loops(model, qpos, driven))
    soles = [geom for foot in feet for geom in anatomy.sole_geoms(model, data, foot)]
    height = data.xpos[base, 2] - geometry.bottom(model, data, soles)
    floor = stage.find_floor(draft.spec)
    ground = (
        data.geom(floor.name).xpos[2]
        if floor
        else min([0, *stage.height_field_minima(model, data)])
    )
    reach = np.linalg.norm(data.geom_xpos[soles, :2] - data.xpos[base, :2], axis=1).max()
    ground = max([ground, *_terrain_under(model, data, reach)])
    data.qpos[root : root + 3] = [0, 0, ground + height]
    draft.set_pose(model, data.qpos)
    return [model.body(foot).name for foot in feet]


def _terrain_under(model: mujoco.MjModel, data: mujoco.MjData, reach: float) -> list[float]:
    """The z in m of the file's height fields, on the circle where the feet land at any heading."""
    angles, down = np.arange(16) * np.pi / 8, np.array([0, 0, -1.0])
    ring = reach * np.column_stack([np.cos(angles), np.sin(angles)])
    heights = []
    for geom in stage.height_fields(model):
        sky = data.geom_xpos[geom, 2] + 2 * model.geom_rbound[geom]
        drops = [mujoco.mj_rayHfield(model, data, geom, [*xy, sky], down) for xy in ring]
        heights += [round(sky - drop, 6) for drop in drops if drop >= 0]
    return heights
