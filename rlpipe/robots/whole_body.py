"""A legged robot's default collisions: the whole body with its surroundings, and leg with leg."""

import itertools

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.adapt import ROBOT_BIT, exclude_overlaps
from rlpipe.robots.description import Agent, is_biped
from rlpipe.robots.draft import Draft
from rlpipe.robots.geometry import Geom
from rlpipe.robots.infer import linkage
from rlpipe.robots.names import some
from rlpipe.robots.reach import out_of_reach
from rlpipe.robots.stage import HIDDEN, find_floor

# Bits of contype. The first matches nothing: it marks the colliders other than soles, which an
# engine may simplify. Each leg has one of the others, and the other legs have it as conaffinity.
BODY_BIT = ROBOT_BIT << 1
LEG_BITS = [BODY_BIT << shift for shift in range(1, 15)]
# MJX hands its solver only this many contacts, the deepest. It reads the number from the model.
CONTACT_LIMIT, SPARE_CONTACTS = "max_contact_points", 12
LONG_LINK = 0.15  # of the robot's height; shorter links are the parts of a hip or an ankle


def applies_to(agent: Agent, config: RobotConfig) -> bool:
    """Whether the robot gets these collisions: it has legs, and `robot.collisions` is not set."""
    return bool(agent.feet) and not config.collisions


def collide_whole_body(
    draft: Draft, model: mujoco.MjModel, data: mujoco.MjData, agent: Agent
) -> None:
    """Add to the file's own contacts those with the surroundings, and those between the legs."""
    spec = draft.spec
    own = geometry.tree_colliders(model, model.body(agent.base).rootid[0])
    _collide_with_surroundings(spec, model, own)
    soles = {name for foot in agent.feet for name in foot.geoms}
    for name in {model.geom(geom).name for geom in own} - soles:
        spec.geom(name).contype |= BODY_BIT
    legs, padded = _leg_bodies(model, agent), list[str]()
    bits = list(itertools.islice(itertools.cycle(LEG_BITS), len(legs)))
    for index, (bodies, bit) in enumerate(zip(legs, bits, strict=True)):
        geoms = [spec.geom(model.geom(geom).name) for geom in geometry.colliders(model, bodies)]
        if is_biped(legs):
            capsules = _pad_bare_links(spec, model, data, agent, index, bodies)
            geoms, padded = geoms + capsules, padded + [geom.parent.name for geom in capsules]
        for geom in geoms:
            geom.contype |= bit
            geom.conaffinity |= sum(set(bits) - {bit})
    draft.changes.append(
        f"All {len(own)} colliders touch the surroundings, and the legs touch each other "
        "(robot.collisions)."
    )
    if padded:
        draft.changes.append(
            f"Capsules keep the legs apart where the file has no collider: {some(padded)}."
        )
    base = model.body(agent.base).id
    excluded = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in spec.excludes}
    for name in (model.body(body).name for body in out_of_reach(model, data, base)):
        if {agent.base, name} not in excluded:
            spec.add_exclude(bodyname1=agent.base, bodyname2=name)
    met_already = np.bitwise_and.reduce(model.geom_contype[own] & model.geom_conaffinity[own])
    if padded or not met_already:
        clear_overlaps(draft, agent)


def clear_overlaps(draft: Draft, agent: Agent) -> None:
    """Exclude the parts of the robot, or attached to it, that overlap in the default pose."""
    model, data = draft.compile()
    exclude_overlaps(draft.spec, model, data, model.body(agent.base).id, draft.changes)


def limit_contacts(spec: mujoco.MjSpec, model: mujoco.MjModel, agent: Agent) -> None:
    """Set MJX's contact limit, with room for the soles, loose objects and a body that falls."""
    for numeric in list(spec.numerics):
        if numeric.name in (CONTACT_LIMIT, "max_geom_pairs"):  # those were for fewer colliders
            spec.delete(numeric)
    roots = model.body_rootid[model.geom_bodyid]
    loose = (model.body_weldid[model.geom_bodyid] > 0) & (roots != model.body(agent.base).rootid)
    resting = [model.geom(name).id for foot in agent.feet for name in foot.geoms]
    resting += [geom for geom in geometry.all_colliders(model) if loose[geom]]
    points = {int(Geom.mjGEOM_SPHERE): 1, int(Geom.mjGEOM_CAPSULE): 2}
    count = SPARE_CONTACTS + sum(points.get(model.geom_type[geom], 4) for geom in resting)
    spec.add_numeric(name=CONTACT_LIMIT, data=[count], size=1)


def _collide_with_surroundings(spec: mujoco.MjSpec, model: mujoco.MjModel, own: list[int]) -> None:
    """Let the geoms `own` collide with the surroundings through masks.

    The masks replace explicit pairs, whose friction could not be randomised.
    """
    names, met = {model.geom(geom).name for geom in own}, set()
    for pair in list(spec.pairs):
        if len(others := {pair.geomname1, pair.geomname2} - names) == 1:
            met |= others
            spec.delete(pair)
    if floor := find_floor(spec):
        met.add(floor.name)
    usual = np.bitwise_or.reduce(model.geom_contype[own] | model.geom_conaffinity[own]) | 1
    for geom in spec.geoms:
        if geom.name in names:
            geom.contype |= ROBOT_BIT
        elif geom.name in met or (geom.contype | geom.conaffinity) & usual:
            geom.conaffinity |= ROBOT_BIT


def _leg_bodies(model: mujoco.MjModel, agent: Agent) -> list[list[int]]:
    """For each foot, the bodies that the joints of its leg alone move, through loops too."""
    chains = [
        set(linkage.tied_to(model, geometry.chain(model, model.body(foot.body).id)))
        for foot in agent.feet
    ]
    legs = []
    for chain in chains:
        joints = chain.difference(*(other for other in chains if other is not chain))
        tops = {int(model.jnt_bodyid[joint]) for joint in joints}
        legs.append([b for b in range(model.nbody) if tops & set(geometry.ancestry(model, b))])
    return legs


def _pad_bare_links(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    agent: Agent,
    index: int,
    bodies: list[int],
) -> list[mujoco.MjsGeom]:
    """Add a massless capsule, which touches nothing yet, to each long link without a collider."""
    foot = model.body(agent.feet[index].body).id
    joints = [joint for joint in geometry.chain(model, foot) if model.jnt_bodyid[joint] in bodies]
    middle = np.mean(agent.feet[index].spheres, axis=0)[:3]
    points = [*data.xanchor[joints], geometry.to_world(data, foot, middle)]
    solid, capsules = geometry.colliders(model, bodies), []
    for joint, (start, end) in zip(joints, itertools.pairwise(points), strict=True):
        body, length = model.jnt_bodyid[joint], float(np.linalg.norm(end - start))
        if length < LONG_LINK * agent.height or any(
            _distance_to_box(model, data, geom, (start + end) / 2) < length / 4 for geom in solid
        ):
            continue
        # The radius of a solid rod with the link's inertia, but clear of the other leg.
        rod = np.sqrt(2 * model.body_inertia[body].min() / max(model.body_mass[body], 1e-9))
        sides = geometry.to_local(data, model.body(agent.base).id, np.array([start, end]))[:, 1]
        radius = max(min(rod, length / 4, 0.7 * np.abs(sides).min()), 0.02 * agent.height)
        inset = (end - start) * radius / length
        owner = spec.body(model.body(body).name)
        capsule = owner.add_geom(name=f"{model.joint(joint).name}_capsule", mass=0, group=HIDDEN)
        capsule.type, capsule.size, capsule.meshname = Geom.mjGEOM_CAPSULE, [radius, 0, 0], ""
        capsule.contype = capsule.conaffinity = capsule.margin = 0
        capsule.pos = [0, 0, 0]
        ends = np.array([start + inset, end - 1.5 * inset])
        capsule.fromto = geometry.to_local(data, body, ends).ravel()
        capsules.append(capsule)
    return capsules


def _distance_to_box(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, point: np.ndarray
) -> float:
    """The distance in m from a point in the world frame to a geom's bounding box."""
    centre, half = np.split(model.geom_aabb[geom], 2)
    local = (point - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
    return float(np.linalg.norm(np.maximum(np.abs(local - centre) - half, 0)))
