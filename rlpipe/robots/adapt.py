"""Changes that fit a model's collisions and solver to batched simulation.

Each function edits `spec`, and appends a line to `changes` for the user. `model` is `spec`
compiled.
"""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.geometry import Geom
from rlpipe.robots.names import some

ROBOT_BIT = 1 << 15  # a contype bit that model authors leave alone
INTEGRATORS = {"euler": 0, "rk4": 1, "implicit": 2, "implicitfast": 3}
FIRM_SOLIMP = (0.9, 0.95)  # MuJoCo's default. Softer feet sink in and creep along the ground
FOOT_TIMECONST_S = 0.01  # with MuJoCo's default, light feet skid as they land
CONES = {"pyramidal": 0, "elliptic": 1}


def tune_solver(
    spec: mujoco.MjSpec, config: RobotConfig, control_dt: float, changes: list[str]
) -> None:
    """Set the integrator, friction cone, time step and solver limits from the config."""
    option = spec.option
    for key, codes in (("integrator", INTEGRATORS), ("cone", CONES)):
        wanted, before = getattr(config, key) or "pyramidal", int(getattr(option, key))
        if wanted != "model" and codes[wanted] != before:
            setattr(option, key, codes[wanted])
            was = {code: name for name, code in codes.items()}.get(before, before)
            changes.append(f"{key}: {was} -> {wanted} (robot.{key}).")
    iterations, line_search = config.solver_limits["usual"]
    numbers = {
        "timestep": (control_dt / config.substeps, "substeps"),
        "iterations": (config.solver_iterations or iterations, "solver_iterations"),
        "tolerance": (config.solver_tolerance, "solver_tolerance"),
        "ls_iterations": (config.line_search_iterations or line_search, "line_search_iterations"),
    }
    if config.cone in ("pyramidal", None):  # a large ratio suits elliptic cones only
        numbers["impratio"] = (1, "cone")
    if config.solver_iterations != "model":  # PGS and CG need many iterations; MJX has no PGS
        numbers["solver"] = (int(mujoco.mjtSolver.mjSOL_NEWTON), "solver_iterations")
        numbers["noslip_iterations"] = (0, "solver_iterations")
    for field, (value, key) in numbers.items():
        if value != "model" and value != getattr(option, field):
            changes.append(
                f"{field}: {float(getattr(option, field)):g} -> {value:g} (robot.{key})."
            )
            setattr(option, field, value)
    if option.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP):
        option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        changes.append("Turned MuJoCo's sleeping off, since a checkpoint cannot hold its state.")


def ensure_colliders(
    spec: mujoco.MjSpec, model: mujoco.MjModel, base: int, changes: list[str]
) -> None:
    """Let the robot's geoms collide if none of them can.

    Files tuned for MJX often leave all contacts to explicit pairs, which only their scene declares.
    """
    bodies = geometry.subtree(model, base)
    geoms = np.flatnonzero(np.isin(model.geom_bodyid, bodies)).tolist()
    if not geoms or geometry.colliders(model, bodies):
        return
    primitives = [geom for geom in geoms if model.geom_type[geom] != int(Geom.mjGEOM_MESH)]
    names = [model.geom(geom).name for geom in primitives or geoms]
    for name in names:
        spec.geom(name).contype = spec.geom(name).conaffinity = 1
    changes.append(f"No geom of the robot could collide. Now these can: {some(names)}.")


def choose_collisions(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    base: int,
    soles: list[int],
    mode: str,
    changes: list[str],
) -> None:
    """Restrict which of the robot's geoms collide. `mode` is "all", "floor", "feet" or "none"."""
    if mode == "all":
        return
    own = geometry.tree_colliders(model, model.body_rootid[base])
    kept = {"feet": soles, "floor": own, "none": []}[mode]
    for geom in geometry.all_colliders(model):
        element = spec.geom(model.geom(geom).name)
        if geom in own:
            moves = model.body_weldid[model.geom_bodyid[geom]] != 0
            element.contype, element.conaffinity = ROBOT_BIT * int(geom in kept and moves), 0
        else:
            element.conaffinity |= ROBOT_BIT
    for pair in list(spec.pairs):
        if {model.geom(pair.geomname1).id, model.geom(pair.geomname2).id} & set(own):
            spec.delete(pair)
    changes.append(
        f"Of {len(own)} colliders, {len(kept)} touch the ground and none touch each other "
        f"(robot.collisions={mode})."
    )


def tune_feet(
    spec: mujoco.MjSpec, soles: list[str], config: RobotConfig, changes: list[str]
) -> None:
    """Set the soles' contact parameters, and give their friction priority over the ground's."""
    geoms = [spec.geom(name) for name in soles]
    if config.foot_condim != "model" and any(g.condim != config.foot_condim for g in geoms):
        changes.append(
            f"Feet: condim {geoms[0].condim} -> {config.foot_condim} (robot.foot_condim)."
        )
        for geom in geoms:
            geom.condim = config.foot_condim
    before = geoms[0].solimp[:3].tolist()
    soft = any(geom.solimp[0] < FIRM_SOLIMP[0] for geom in geoms)
    solimp = config.foot_solimp or ((*FIRM_SOLIMP, before[2]) if soft else "model")
    if solimp != "model":
        for geom in geoms:
            geom.solimp[:3] = solimp
        changes.append(f"Feet: solimp {before} -> {list(solimp)} (robot.foot_solimp).")
    before, quickest = geoms[0].solref.tolist(), max(2 * spec.option.timestep, FOOT_TIMECONST_S)
    solref = config.foot_solref or ((quickest, before[1]) if before[0] > quickest else "model")
    if solref != "model":
        for geom in geoms:
            geom.solref = solref
        changes.append(f"Feet: solref {before} -> {list(solref)} (robot.foot_solref).")
    ground = max(geom.priority for geom in spec.worldbody.geoms)
    if config.foot_condim != "model" and any(geom.priority <= ground for geom in geoms):
        for geom in geoms:
            geom.priority = ground + 1
        changes.append("The feet's friction overrides the ground's, so that it can be randomised.")


def simplify_shapes(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    soles: list[str],
    config: RobotConfig,
    changes: list[str],
) -> None:
    """Replace mesh and cylinder colliders by primitives, and limit convex hulls, as configured."""
    solid = geometry.all_colliders(model)
    rounded = (int(Geom.mjGEOM_CYLINDER), int(Geom.mjGEOM_ELLIPSOID))
    for key, wanted, kinds in (
        ("meshes", "primitives", (int(Geom.mjGEOM_MESH),)),
        ("cylinders", "capsules", rounded),
    ):
        names = [model.geom(geom).name for geom in solid if model.geom_type[geom] in kinds]
        if names and getattr(config, key) == wanted:
            for name in names:
                _replace_by_primitive(spec, model, name, boxy=name in soles and key == "meshes")
            changes.append(f"Primitives collide in place of {some(names)} (robot.{key}).")
    if config.max_hull_vertices and spec.meshes:
        for mesh in spec.meshes:
            mesh.maxhullvert = config.max_hull_vertices
        changes.append(
            f"Hulls have at most {config.max_hull_vertices} vertices (robot.max_hull_vertices)."
        )


def set_margins(
    spec: mujoco.MjSpec, model: mujoco.MjModel, config: RobotConfig, changes: list[str]
) -> None:
    """Set the contact margin of all colliders and explicit pairs to `robot.margin`."""
    solid = geometry.all_colliders(model)
    parts = [*(spec.geom(model.geom(geom).name) for geom in solid), *spec.pairs]
    if config.margin != "model" and any(part.margin != config.margin for part in parts):
        for part in parts:
            part.margin, part.gap = config.margin, 0
        changes.append(f"Contact margins -> {config.margin:g} (robot.margin).")


def exclude_overlaps(
    spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, base: int, changes: list[str]
) -> None:
    """Exclude the body pairs that overlap in `data`'s pose, which would always be in contact."""
    pairs = set()
    for contact in data.contact:
        bodies = model.geom_bodyid[contact.geom]
        own = model.body_rootid[bodies] == model.body_rootid[base]
        bolted_down = own.any() and model.body_weldid[base] == 0 and 0 in bodies
        if contact.dist < -1e-5 and (own.all() or bolted_down):
            pairs.add(tuple(model.body(body).name for body in sorted(bodies)))
    for first, second in sorted(pairs):
        spec.add_exclude(bodyname1=first, bodyname2=second)
    if pairs:
        listed = some("/".join(pair) for pair in sorted(pairs))
        changes.append(f"Bodies that overlap in the default pose do not collide: {listed}.")


def _replace_by_primitive(
    spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, boxy: bool
) -> None:
    """Give a geom's name and contacts to a massless box or capsule. Visuals and inertia stay."""
    old, compiled = spec.geom(name), model.geom(name)
    centre, half = np.split(model.geom_aabb[compiled.id], 2)
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, compiled.quat)
    centre = compiled.pos + axes.reshape(3, 3) @ centre
    old.name = f"{name}_original"
    new = spec.body(model.body(compiled.bodyid[0]).name).add_geom(name=name, mass=0, group=3)
    new.meshname = ""
    geometry.copy_contact_settings(old, new)
    old.contype = old.conaffinity = 0
    if boxy:
        new.type, new.size, new.pos, new.quat = Geom.mjGEOM_BOX, half, centre, compiled.quat
        return
    long = int(np.argmax(half))
    radius = np.delete(half, long).mean()
    reach = axes.reshape(3, 3)[:, long] * max(half[long] - radius, 1e-3)
    new.type, new.size = Geom.mjGEOM_CAPSULE, [radius, 0, 0]
    new.fromto = np.concatenate([centre - reach, centre + reach])
