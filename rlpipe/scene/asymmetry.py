"""Whether a robot and its scenery behave alike on the left and on the right, in plain MuJoCo."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.geometry import Geom
from rlpipe.robots.robot import Robot
from rlpipe.scene.reflection import Reflection

STATES = 4  # random states for each comparison
# How far the sides may differ. Real robots are not quite symmetric, and randomisation hides that.
SHARE = 0.05  # of a gain, a limit or a friction
INERTIA_SHARE = 0.2  # of an element of the mass matrix, relative to the diagonal
CENTRE_SHARE = 0.01  # of the standing height, for the centre of mass
SOLE_SHARE, SHAPE_SHARE = 0.03, 0.1  # of the standing height, for soles and for other colliders
SCENERY_M = 0.01
WEAR = 2  # the factor by which the fitted parameters of a left and a right motor may differ


class Difference(NamedTuple):
    """The result of one comparison of the left and right sides."""

    excess: float  # the difference, in units of its tolerance
    message: str


def asymmetry(robot: Robot) -> str | None:
    """Describe the first way in which the model differs from its mirror image, or return None."""
    found = differences(robot)
    return next((difference.message for difference in found if difference.excess > 1), None)


def differences(robot: Robot) -> Iterator[Difference]:
    """Yield all left-right comparisons, with causes such as masses before the inferred gains."""
    model = copy.copy(robot.model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    mirror, rng = Reflection(Robot(model, robot.info)), np.random.default_rng(0)
    _average_fitted_pairs(mirror)
    yield from _masses(mirror, rng)
    yield from _joint_limits(mirror)
    yield from _joint_forces(mirror, rng)
    yield from _colliders(mirror)
    yield from _surroundings(mirror)


def _average_fitted_pairs(mirror: Reflection) -> None:
    """Give each pair of fitted motors its mean values, unless they differ by more than `WEAR`."""
    model, partners = mirror.model, mirror.joints[0]
    fitted = [model.joint(name).id for name in mirror.robot.info.damped]
    for joint in fitted:
        pair = model.jnt_dofadr[[joint, partners[joint]]]
        for values in (model.dof_armature, model.dof_damping, model.dof_frictionloss):
            if partners[joint] in fitted and values[pair].max() <= WEAR * values[pair].min():
                values[pair] = values[pair].mean()


def _own_dofs(mirror: Reflection) -> np.ndarray:
    """The robot's degrees of freedom that have a partner, with the base's first."""
    own = mirror.model.body_rootid[mirror.model.dof_bodyid] == mirror.robot.base
    return np.flatnonzero(mirror.paired(own))


def _both_sides(mirror: Reflection, joint: int) -> str:
    """A phrase that names a joint and its mirror partner, for a message."""
    names = dict.fromkeys(mirror.model.joint(j).name for j in (joint, mirror.joints[0][joint]))
    return (
        f"between {' and '.join(names)}" if len(names) > 1 else f"between the sides of {min(names)}"
    )


def _masses(mirror: Reflection, rng: np.random.Generator) -> Iterator[Difference]:
    model, robot, dofs = mirror.model, mirror.robot, _own_dofs(mirror)
    aside = (mirror.home.subtree_com[robot.base] - mirror.origin) @ mirror.normal
    side = "left" if aside > 0 else "right"
    yield Difference(
        abs(aside) / (CENTRE_SHARE * robot.info.height),
        f"its centre of mass is {100 * abs(aside):.1f} cm to the {side}",
    )
    image = mirror.velocities[np.ix_(dofs, dofs)]

    def mass_matrix(step: np.ndarray) -> np.ndarray:
        return geometry.mass_matrix(model, geometry.posed(model, mirror.pose(step)))[dofs][:, dofs]

    gaps = np.zeros((len(dofs), len(dofs)))
    for step in mirror.paired(rng.uniform(-1, 1, (STATES, model.nv))) * _reach(model):
        own, other = mass_matrix(step), image @ mass_matrix(step @ mirror.velocities) @ image.T
        scale = np.sqrt(np.maximum(own.diagonal(), other.diagonal()))
        gaps = np.maximum(gaps, np.abs(own - other) / np.outer(scale, scale))
    joint = model.dof_jntid[dofs[max(np.unravel_index(gaps.argmax(), gaps.shape))]]
    where = _both_sides(mirror, joint) if geometry.is_scalar(model, joint) else "between its sides"
    yield Difference(gaps.max() / INERTIA_SHARE, f"the masses or inertias differ {where}")


def _reach(model: mujoco.MjModel) -> np.ndarray:
    """(nv,): a moderate move of each degree of freedom, in rad or m."""
    return np.where(model.jnt_type[model.dof_jntid] == int(geometry.Joint.mjJNT_SLIDE), 0.03, 0.3)


def _joint_limits(mirror: Reflection) -> Iterator[Difference]:
    model, robot, (partners, signs) = mirror.model, mirror.robot, mirror.joints
    home = mirror.home.qpos[model.jnt_qposadr, None]
    ranges = np.where(model.jnt_limited[:, None], model.jnt_range - home, [-1e3, 1e3])
    friction = model.dof_frictionloss[model.jnt_dofadr]
    toppling = model.body_subtreemass[robot.base] * 9.81 * robot.info.height
    for joint in model.dof_jntid[_own_dofs(mirror)]:
        if geometry.is_scalar(model, joint):
            partner, sides = partners[joint], _both_sides(mirror, joint)
            gap = np.abs(ranges[joint] - np.sort(signs[joint] * ranges[partner])).max()
            span = min(np.ptp(ranges[joint]), np.pi)
            yield Difference(
                gap / (SHARE * span), f"the range or the default angle differs {sides}"
            )
            allowed = SHARE * max(friction[joint], toppling / 10)
            gap = abs(friction[joint] - friction[partner])
            yield Difference(gap / allowed, f"the friction differs {sides}")


def _joint_forces(mirror: Reflection, rng: np.random.Generator) -> Iterator[Difference]:
    """Compare the forces of motors, springs and dampers as pose, velocity or action is varied."""
    model, robot, dofs = mirror.model, mirror.robot, _own_dofs(mirror)[6:]
    data, image, (order, sign) = mujoco.MjData(model), mirror.velocities, mirror.action

    def forces(step: np.ndarray, qvel: np.ndarray, action: np.ndarray) -> np.ndarray:
        data.qpos[:], data.qvel[:], data.ctrl[:] = mirror.pose(step), qvel, model.key("home").ctrl
        data.ctrl[robot.actuator_ids] += action * robot.info.action_scale
        mujoco.mj_forward(model, data)
        return data.qfrc_actuator + data.qfrc_passive

    probes = {
        "stiffness": (0.05, 0, 0),
        "damping": (0, 1, 0),
        "action scale": (0, 0, 0.05),
        "torque limit": (0, 0, 1e3),
    }
    for quantity, (moved, speed, acted) in probes.items():
        own, other = [], []
        for _ in range(STATES // 2):
            move = mirror.paired(rng.uniform(-1, 1, model.nv)) * _reach(model)
            push = rng.choice([-1.0, 1.0], len(order))
            for way in (1, -1):
                step, qvel, action = way * moved * move, way * speed * move, way * acted * push
                own.append(forces(step, qvel, action))
                other.append(forces(step @ image, qvel @ image, action[order] * sign) @ image.T)
        sizes = np.maximum(np.abs(own), np.abs(other)).max(axis=0)[dofs]
        gaps = np.abs(np.subtract(own, other)).max(axis=0)[dofs]
        shares = gaps / (sizes + 1e-2 * sizes.max() + 1e-9)
        sides = _both_sides(mirror, model.dof_jntid[dofs[shares.argmax()]])
        yield Difference(shares.max() / SHARE, f"the {quantity} differs {sides}")


def _extents(mirror: Reflection, geoms: list[int]) -> np.ndarray:
    """(2, directions): how far the geoms, and their mirror image, extend from the base, in m."""
    spheres = geometry.outlines(mirror.model, mirror.home, geoms)
    directions = geometry.DIRECTIONS / np.linalg.norm(geometry.DIRECTIONS, axis=1, keepdims=True)
    sides = np.stack([spheres[:, :3], mirror.points(spheres[:, :3])]) - mirror.origin
    return (sides @ directions.T + spheres[:, 3:]).max(axis=1)


def _colliders(mirror: Reflection) -> Iterator[Difference]:
    model, info = mirror.model, mirror.robot.info
    soles = [[model.geom(name).id for name in foot.geoms] for foot in info.feet]
    extents = [_extents(mirror, geoms) for geoms in soles]
    for index, foot in enumerate(info.feet):
        sides = f"between {foot.body} and {info.feet[foot.mirror].body}"
        gap = np.abs(extents[index][1] - extents[foot.mirror][0]).max()
        yield Difference(gap / (SOLE_SHARE * info.height), f"the soles' shapes differ {sides}")
        own, other = (model.geom_friction[soles[i], 0].max() for i in (index, foot.mirror))
        gap = abs(own - other) / max(own, other, 1e-9)
        yield Difference(gap / SHARE, f"the soles' friction differs {sides}")
    links = {
        joint: _extents(mirror, geoms)
        for joint in np.unique(model.dof_jntid[_own_dofs(mirror)])
        if (geoms := geometry.link_colliders(model, model.jnt_bodyid[joint]))
    }
    for joint, extent in links.items():
        gap = np.abs(extent[1] - links.get(mirror.joints[0][joint], extent[::-1])[0]).max()
        name = model.body(model.jnt_bodyid[joint]).name
        yield Difference(gap / (SHAPE_SHARE * info.height), f"the colliders of {name} are lopsided")


def _surroundings(mirror: Reflection) -> Iterator[Difference]:
    model, home = mirror.model, mirror.home
    for name in ("gravity", "wind"):
        vector = getattr(model.opt, name)
        share = abs(vector @ mirror.normal) / (np.linalg.norm(vector) or 1)
        yield Difference(share / CENTRE_SHARE, f"the {name} pulls to one side")
    solid = geometry.all_colliders(model)
    scenery = [g for g in solid if model.body_rootid[model.geom_bodyid[g]] != mirror.robot.base]
    for geom in scenery:
        partner, kind = mirror.geoms[geom], int(model.geom_type[geom])
        message = f"the scenery's '{model.geom(geom).name}' has no mirror image"
        if kind == int(Geom.mjGEOM_PLANE):
            yield Difference(
                abs(home.geom_xmat[geom, 2::3] @ mirror.normal) / CENTRE_SHARE, message
            )
        elif kind == int(Geom.mjGEOM_HFIELD):
            yield Difference(_height_field_gap(mirror, geom) / SCENERY_M, message)
        else:
            gap = np.abs(_extents(mirror, [geom])[1] - _extents(mirror, [partner])[0]).max()
            yield Difference(gap / (SCENERY_M + SHARE * model.geom_size[geom].min()), message)
            pair = [geom, partner]
            moves = model.body_weldid[model.geom_bodyid[pair]] != 0
            masses = model.body_mass[model.geom_bodyid[pair]] * moves
            for values in (model.geom_friction[pair, 0], masses):
                yield Difference(np.ptp(values) / (SHARE * values.max() + 1e-9), message)


def _height_field_gap(mirror: Reflection, geom: int) -> float:
    """The largest difference in m between a height field and its mirror image, on a grid."""
    model, home = mirror.model, mirror.home
    size, down = model.hfield_size[model.geom_dataid[geom]], np.array([0.0, 0, -1])
    shares = np.linspace(-0.97, 0.97, 15)
    grid = np.array([[x * size[0], y * size[1], size[2] + 1] for x in shares for y in shares])
    starts = home.geom_xpos[geom] + grid @ home.geom_xmat[geom].reshape(3, 3).T
    own, other = (
        np.array([mujoco.mj_rayHfield(model, home, geom, start, down) for start in side])
        for side in (starts, mirror.points(starts))
    )
    return float(np.abs(own - other)[other >= 0].max(initial=0))
