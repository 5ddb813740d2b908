"""Adding a task's entities to the scene, after the robot has been examined on its own."""

from collections.abc import Mapping
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.sections.entities import Entity
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError, suggest
from rlpipe.robots import geometry
from rlpipe.robots.adapt import ROBOT_BIT
from rlpipe.robots.description import Agent
from rlpipe.robots.draft import Draft
from rlpipe.robots.geometry import Geom, Joint
from rlpipe.robots.infer import pose
from rlpipe.robots.infer.agent import add_motors
from rlpipe.robots.infer.hand import find_tip
from rlpipe.robots.infer.motors import find_motors
from rlpipe.robots.infer.rotors import add_armature
from rlpipe.robots.infer.servos import install_servos
from rlpipe.robots.load import source
from rlpipe.robots.load.bounds import MAX_FILE_MB, parse
from rlpipe.robots.load.urdf import stage_mesh
from rlpipe.robots.names import some
from rlpipe.scene import convex

ANYTHING = 1 | ROBOT_BIT
HULL_VERTICES = 64
# MuJoCo's contacts give way in proportion to force over mass, so light things are soft by default.
HARD = (0.99, 0.999, 0.001)


def add_entities(
    spec: mujoco.MjSpec,
    entities: Mapping[str, Entity],
    robot: RobotConfig,
    scratch: Path,
    changes: list[str],
    base: str,
) -> dict[str, np.ndarray]:
    """Add each entity as a body of its name. The parts of a model file get the prefix `NAME_`.

    `base` names the robot's base. Returns the joint positions in the files' keyframes, by joint.
    """
    keyed: dict[str, np.ndarray] = {}
    for name, entity in entities.items():
        key = f"task.scene.{name}"
        if spec.body(name) or spec.geom(name):
            raise UserError(f"{key}: the robot has a body or geom of this name. Choose another.")
        body = _anchor(spec, entity, key, base).add_body(name=name, pos=entity.pos or (0, 0, 0))
        body.quat = entity.quat or (1, 0, 0, 0)
        motion = entity.motion or ("fixed" if entity.attach_to else "free")
        if entity.shape:
            _add_geom(body, str(entity.shape)).size = [*entity.size, 0, 0][:3]
        elif entity.is_mesh:
            _add_mesh(spec, body, entity, scratch / name)
        else:
            keyed |= _add_file(spec, body, entity, robot, scratch / name, changes)
        is_object = entity.is_mesh or (entity.is_file and not entity.attach_to)
        if is_object:
            convex.weigh_exactly(spec, body, changes)
        _set_material(spec, body, entity)
        body.mocap = motion == "mocap"
        if motion == "free":
            body.add_freejoint(name=f"{name}_free")
        collides = motion != "mocap" if entity.collides is None else entity.collides
        for geom in body.find_all("geom"):
            if not collides:
                geom.contype = geom.conaffinity = 0
            elif (geom.contype or geom.conaffinity) and not entity.attach_to:
                geom.contype, geom.conaffinity = geom.contype | 1, geom.conaffinity | ANYTHING
        if is_object and not entity.convex:
            convex.decompose(spec, body, changes)
        where = f"attached to {entity.attach_to}" if entity.attach_to else motion
        if motion == "free" or entity.attach_to:
            mass = source.compile_spec(spec).body(name).subtreemass[0]
            where += f", of {1e3 * mass:.3g} g" if mass < 0.9995 else f", of {mass:.4g} kg"
        changes.append(f"Added '{name}', {where} ({key}).")
    return keyed


def adopt_motors(
    draft: Draft,
    agents: list[Agent],
    entities: Mapping[str, Entity],
    robot: RobotConfig,
    keyed: Mapping[str, np.ndarray],
) -> None:
    """For `task.whole_body`: add the motors of attached entities to those that the policy moves.

    They get servos as an arm's motors do. The robot's own gains and limits are not meant for them.
    """
    per_joint = ("joints", "kp", "kd", "effort_limit", "damping")
    plain = robot.model_copy(update=dict.fromkeys(per_joint))
    for name, entity in entities.items():
        if not (entity.attach_to and entity.is_file) or entity.is_mesh:
            continue
        model, data = draft.compile()
        root = model.body(name).id
        carriers = [a for a in agents if model.body(a.base).id in geometry.ancestry(model, root)]
        if not carriers:
            continue
        if _adopt_arm(draft, carriers[0], name, robot, keyed):
            model, data = draft.compile()
        elif not _is_powered(model, data, name, entity):
            continue
        if robot.control == "position":
            install_servos(draft, model, data, root, plain)
            if robot.armature is None:
                add_armature(draft, *draft.compile(), plain)
            model, data = draft.compile()
        added = add_motors(carriers[0], model, data, geometry.subtree(model, root), robot)
        if added:
            draft.changes.append(f"The policy also moves {some(added)} (task.whole_body).")


def _adopt_arm(
    draft: Draft, agent: Agent, name: str, robot: RobotConfig, keyed: Mapping[str, np.ndarray]
) -> bool:
    """Find the tool of a legged robot's attached arm, and pose it. False if it is no arm."""
    model, data = draft.compile()
    root = model.body(name).id
    if (
        not agent.feet or agent.hand or geometry.joints_to(model, root)
    ):  # on a moving link, it extends a limb
        return False
    try:
        hand, point = find_tip(model, root, robot)
    except UserError:
        return False
    agent.hand, agent.tip = model.body(hand).name, point.tolist()
    own = {model.joint(joint).name for joint in geometry.scalar_joints(model, root)}
    if any(keyed[joint].any() for joint in own & keyed.keys()):
        draft.angles |= {joint: keyed[joint] for joint in own & keyed.keys()}
    else:
        draft.set_pose(model, pose.ready_to_reach(model, data.qpos, hand, point))
    draft.changes.append(f"The tool of '{name}' is on {agent.hand} (task.scene.{name}).")
    return True


def _is_powered(model: mujoco.MjModel, data: mujoco.MjData, name: str, entity: Entity) -> bool:
    """Whether an entity has motors. URDF cannot name any, so all its joints count as driven."""
    joints = geometry.scalar_joints(model, model.body(name).id)
    if parse(_file_of(entity, name)).tag == "robot":
        return bool(joints)
    return any(motor.joint in joints for motor in find_motors(model, data))


def _anchor(
    spec: mujoco.MjSpec, entity: Entity, key: str, base: str
) -> mujoco.MjsBody | mujoco.MjsFrame:
    """The body or frame that an entity is attached to. "base" stands for the robot's base."""
    if not entity.attach_to:
        return spec.worldbody
    if site := spec.site(entity.attach_to):
        compiled = source.compile_spec(spec).site(site.name)
        return site.parent.add_frame(pos=compiled.pos, quat=compiled.quat)
    if body := spec.body(entity.attach_to) or (entity.attach_to == "base" and spec.body(base)):
        return body
    names = [part.name for part in (*spec.sites, *spec.bodies)]
    raise UserError(f"{key}.attach_to: no such site or body. {suggest(entity.attach_to, names)}")


def _add_geom(body: mujoco.MjsBody, shape: str) -> mujoco.MjsGeom:
    """Add a geom with MuJoCo's defaults in place of those of the robot's file."""
    plain = mujoco.MjSpec().worldbody.add_geom()
    geom = body.add_geom(name=body.name, type=getattr(Geom, f"mjGEOM_{shape.upper()}"))
    others = ("group", "density", "mass", "material", "meshname", "rgba", "pos", "quat")
    geometry.copy_contact_settings(plain, geom, *others)
    return geom


def _file_of(entity: Entity, name: str) -> Path:
    if not entity.path:
        return source.builtin_file(str(entity.builtin), f"task.scene.{name}.builtin")
    file = Path(entity.path).expanduser()
    if not file.is_file():
        raise UserError(f"task.scene.{name}.path: there is no file {file}.")
    return file.resolve()


def _add_mesh(spec: mujoco.MjSpec, body: mujoco.MjsBody, entity: Entity, stem: Path) -> None:
    file, key = _file_of(entity, body.name), f"task.scene.{body.name}.path"
    if file.stat().st_size > MAX_FILE_MB * 1e6:
        raise UserError(f"{key}: {file} is over the limit of {MAX_FILE_MB} MB.")
    if not (readable := stage_mesh(file, stem)):
        raise UserError(f"{key}: {file} holds no solid mesh. Export it again, as STL or OBJ.")
    mesh = spec.add_mesh(name=f"{body.name}_mesh", file=str(readable))
    mesh.scale, mesh.maxhullvert = [entity.scale or 1] * 3, HULL_VERTICES
    _add_geom(body, "mesh").meshname = mesh.name


def _set_material(spec: mujoco.MjSpec, body: mujoco.MjsBody, entity: Entity) -> None:
    """Apply the entity's colour, contact parameters, mass and centring, where it sets them."""
    priority = 1 + (max((geom.priority for geom in spec.geoms), default=0) if entity.hard else 0)
    for geom in body.find_all("geom"):
        geom.rgba = entity.rgba or geom.rgba
        if entity.friction:  # without priority, a contact takes the larger of the two frictions
            geom.friction[0], geom.priority = entity.friction, priority
        if entity.hard:
            geom.solref, geom.solimp[:3] = [2 * spec.option.timestep, 1], HARD
            geom.priority = priority
    if not (entity.mass or entity.centred):
        return
    model = source.compile_spec(spec)
    data, root = geometry.posed(model, model.qpos0), model.body(body.name).id
    if entity.mass:
        factor = entity.mass / (model.body_subtreemass[root] or 1)
        for geom in body.find_all("geom"):
            geom.mass, geom.density = geom.mass * factor, geom.density * factor
        for part in body.find_all("body"):
            part.mass, part.inertia = part.mass * factor, part.inertia * factor
            part.fullinertia = part.fullinertia * factor
    if entity.centred:
        for part in body.frames or body.geoms:
            part.pos = part.pos - geometry.to_local(data, root, data.subtree_com[root]) * (
                not part.frame
            )


def _add_file(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    entity: Entity,
    robot: RobotConfig,
    scratch: Path,
    changes: list[str],
) -> dict[str, np.ndarray]:
    """Attach an MJCF or URDF file to `body`, without its floor, lights, keys and free joints.

    Returns the positions of its hinges and slides in its keyframe, if it has one.
    """
    file = _file_of(entity, body.name)
    scratch.mkdir()
    part = source.load(file, robot, scratch, changes)
    keyed = {}
    if part.keys:
        model = source.compile_spec(part)
        qpos = model.key_qpos[pose.find_keyframe(model, None)]
        joints = map(model.joint, geometry.scalar_joints(model))
        keyed = {f"{body.name}_{joint.name}": qpos[joint.qposadr] for joint in joints}
    free = [joint for joint in part.joints if joint.type == Joint.mjJNT_FREE]
    floors = [geom for geom in part.geoms if geom.type == Geom.mjGEOM_PLANE]
    for element in (*part.keys, *part.lights, *free, *floors):
        part.delete(element)
    if floors:
        changes.append(f"Left out the floor of {file.name}.")
    part.option = spec.option  # the robot's physics holds for the whole scene
    spec.attach(part, prefix=f"{body.name}_", frame=body.add_frame())
    return keyed
