"""The lean model that engines step: the same dynamics, without the purely visual geoms."""

import mujoco

from rlpipe.robots import geometry
from rlpipe.robots.load.source import compile_spec
from rlpipe.scene.contacts import contact_sensors


def drop_visual_meshes(spec: mujoco.MjSpec) -> None:
    """Replace each mesh geom that neither collides nor has mass by a tiny sphere. Ids are kept.

    Such meshes take most of the time that a real robot needs to compile. Rays would see them.
    """
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    from_geoms = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    for geom in spec.geoms:
        solid = geom.contype or geom.conaffinity or geom.name in paired
        if geom.meshname and geom.parent.explicitinertial and not (solid or from_geoms):
            geom.type, geom.meshname, geom.size = geometry.Geom.mjGEOM_SPHERE, "", [1e-3, 0, 0]
    used = {part.meshname for part in (*spec.geoms, *spec.sites)}
    used |= {sensor.objname for sensor in spec.sensors}
    for mesh in spec.meshes:
        if mesh.name not in used:
            spec.delete(mesh)


def without_decoration(spec: mujoco.MjSpec, model: mujoco.MjModel) -> mujoco.MjModel:
    """The model without the geoms that never collide. `model` is `spec` compiled.

    Engines would otherwise compute the pose of every such geom at every substep.
    """
    fluid = model.opt.density or model.opt.viscosity
    if (
        model.nsensor > len(contact_sensors(model))
        or model.nwrap
        or model.nplugin
        or model.ntuple
        or fluid
    ):
        return model  # these may refer to any geom
    lean, solid = spec.copy(), set(geometry.all_colliders(model))
    lean.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body, original in zip(lean.bodies[1:], spec.bodies[1:], strict=True):
        compiled = model.body(original.id)
        body.explicitinertial, body.fullinertia = True, [float("nan"), 0, 0, 0, 0, 0]
        body.mass, body.inertia = compiled.mass[0], compiled.inertia
        body.ipos, body.iquat = compiled.ipos, compiled.iquat
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    for geom, original in zip(lean.geoms, spec.geoms, strict=True):
        if original.id not in solid:
            lean.delete(geom)
    used = {part.meshname for part in (*lean.geoms, *lean.sites)}
    for mesh in lean.meshes:
        if mesh.name not in used:
            lean.delete(mesh)
    return compile_spec(lean)
