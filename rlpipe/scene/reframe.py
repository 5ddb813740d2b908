"""Moving a model's frames to where rlpipe expects them. None of this changes its dynamics."""

import mujoco
import numpy as np

from rlpipe.scene import geometry
from rlpipe.scene.load.source import compile_spec
from rlpipe.scene.stage import find_floor

GEOM_FIELDS = (
    *("type", "size", "material", "rgba", "group", "contype", "conaffinity", "condim", "priority"),
    *("friction", "solref", "solimp", "margin", "gap"),
)


def lift_floor(spec: mujoco.MjSpec, changes: list[str]) -> None:
    """A floor that lies in a body or a frame becomes the world's own, in the same place."""
    floor = find_floor(spec)
    if floor is None or (floor.parent.name == spec.worldbody.name and floor.frame is None):
        return
    model, name, owner = compile_spec(spec), floor.name, floor.parent.name
    placed = geometry.posed(model, model.qpos0).geom(name)
    lifted = spec.worldbody.add_geom(pos=placed.xpos)
    lifted.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_mat2Quat(lifted.quat, placed.xmat)
    for field in GEOM_FIELDS:
        setattr(lifted, field, getattr(floor, field))
    floor.name = f"{name}_original"  # so that pairs which name the floor outlive it
    spec.delete(floor)
    lifted.name = name
    changes.append(f"Moved the floor '{name}' from the body '{owner}' to the world.")


def drop_empty_root(spec: mujoco.MjSpec, base: str, changes: list[str]) -> str:
    """Gives the base's name. A root that is a mere frame, as `base_footprint`, is not the base."""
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
