"""Moving a model's frames to where rlpipe expects them. None of this changes its dynamics."""

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.load.source import compile_spec
from rlpipe.robots.stage import find_floor

SLAB_M = 2.0  # a fixed, level box under the origin is a floor if it is this wide and long


def lift_floor(spec: mujoco.MjSpec, changes: list[str]) -> None:
    """Move a floor that lies in a body or a frame to the world body, keeping its world pose."""
    floor = find_floor(spec)
    if floor is None or (floor.parent.name == spec.worldbody.name and floor.frame is None):
        return
    owner = floor.parent.name
    changes.append(f"Moved the floor '{floor.name}' from the body '{owner}' to the world.")
    _into_world(spec, floor)


def flatten_slab(spec: mujoco.MjSpec, changes: list[str]) -> None:
    """Replace a box that serves as the floor by a plane at its top, if the file has no plane."""
    if find_floor(spec):
        return
    model = compile_spec(spec)
    data = geometry.posed(model, model.qpos0)
    slabs = {
        geom: data.geom_xpos[geom, 2] + model.geom_size[geom, 2]
        for geom in geometry.link_colliders(model, 0)
        if model.geom_type[geom] == int(geometry.Geom.mjGEOM_BOX)
        and data.geom_xmat[geom, 8] > 1 - 1e-6
        and model.geom_size[geom, :2].min() > max(SLAB_M / 2, *np.abs(data.geom_xpos[geom, :2]))
    }
    if slabs:
        lowest = min(slabs, key=slabs.__getitem__)  # a room has a ceiling too
        plane = _into_world(spec, spec.geom(model.geom(lowest).name))
        plane.type, plane.pos[2], plane.size[2] = geometry.Geom.mjGEOM_PLANE, slabs[lowest], 0.5
        changes.append(f"The box '{plane.name}' is the floor, so it becomes a plane at its top.")


def _into_world(spec: mujoco.MjSpec, geom: mujoco.MjsGeom) -> mujoco.MjsGeom:
    model, name = compile_spec(spec), geom.name
    placed = geometry.posed(model, model.qpos0).geom(name)
    lifted = spec.worldbody.add_geom(pos=placed.xpos)
    lifted.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_mat2Quat(lifted.quat, placed.xmat)
    geometry.copy_contact_settings(geom, lifted, "type", "size", "material", "rgba", "group")
    geom.name = f"{name}_original"  # so that pairs which name the floor outlive it
    spec.delete(geom)
    lifted.name = name
    return lifted


def drop_empty_root(spec: mujoco.MjSpec, base: str, changes: list[str]) -> str:
    """Remove massless root frames, such as `base_footprint`. Returns the name of the true base."""
    model, root = compile_spec(spec), spec.body(base)
    holds = root.geoms or root.sites or root.cameras or model.body(base).mass[0] > 1e-3
    if holds or len(root.bodies) != 1 or root.bodies[0].joints:
        return base
    child = root.bodies[0].name
    for joint in list(root.joints):
        spec.delete(joint)
    root.to_frame()
    changes.append(f"Left out '{base}', a frame without mass: the base is '{child}'.")
    return drop_empty_root(spec, child, changes)


def move_base_frame(
    spec: mujoco.MjSpec, base: str, rotation: np.ndarray, origin: np.ndarray
) -> None:
    """Give the base a frame in which its point p is at `rotation @ (p - origin)`."""
    model, body, quat = compile_spec(spec), spec.body(base), np.zeros(4)
    mujoco.mju_mat2Quat(quat, rotation.ravel())
    parts = [*body.frames, *body.geoms, *body.sites, *body.cameras, *body.lights, *body.bodies]
    outermost = [part for part in parts if part.frame is None]
    frame = body.add_frame(pos=-rotation @ origin, quat=quat)
    for part in outermost:
        part.set_frame(frame)
    compiled = model.body(base)
    if body.explicitinertial:
        body.fullinertia, body.inertia = [np.nan, 0, 0, 0, 0, 0], compiled.inertia
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        body.ipos = rotation @ (compiled.ipos - origin)
        mujoco.mju_mulQuat(body.iquat, quat, compiled.iquat)
    for equality in spec.equalities:
        by_body = equality.objtype == mujoco.mjtObj.mjOBJ_BODY
        holder = {"mjEQ_CONNECT": equality.name1, "mjEQ_WELD": equality.name2}
        if by_body and holder.get(equality.type.name) == base:
            equality.data[:3] = rotation @ (equality.data[:3] - origin)
    body.quat, body.alt.type = [1, 0, 0, 0], mujoco.mjtOrientation.mjORIENTATION_QUAT
