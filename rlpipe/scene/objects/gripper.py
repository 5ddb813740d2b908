"""Finding a gripper, by simulating the motors beyond the hand and tracking the geoms they move."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import Gripper
from rlpipe.robots.infer import motors
from rlpipe.robots.names import some

SETTLE_S = 1.0
PAD_M = 0.012  # from the fingertips to the point between the pads
LEAST_STROKE_M = 0.004
SPEED = 0.15  # m/s, of a sliding finger without a load
USUAL_FORCE = 20.0  # N
FULL_FORCE_M = 0.01  # the position error at which a finger's servo saturates
WIDEST = np.pi / 3  # rad that a single hinged jaw opens; beyond that it no longer faces the other
IMPRATIO = 50
LINE_SEARCH = 50  # iterations. With the usual 8, an elliptic cone shoots objects out of the jaws
HELD = 1e4  # an armature that keeps the arm still


class Tool(NamedTuple):
    """An arm's tool point and directions. The point and unit vectors are in the frame of `hand`."""

    hand: str
    point: np.ndarray
    approach: np.ndarray  # the direction in which the tool points
    across: np.ndarray  # the direction along which its fingers close


def finger_joints(model: mujoco.MjModel, hand: int) -> list[int]:
    """The hinges and slides beyond the hand."""
    link = model.body_weldid[hand]
    return [j for j in geometry.scalar_joints(model, link) if model.jnt_bodyid[j] != link]


def gear_down(
    spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, hand: int, changes: list[str]
) -> None:
    """Give sliding fingers, or a single jaw, the speed and inertia of a geared drive.

    Without that, they would slam shut.
    """
    joints = finger_joints(model, hand)
    slides = [j for j in joints if len(joints) == 1 or not geometry.is_hinge(model, j)]
    radius = _lever(model, data, slides[0]) if slides else 1  # m at the fingertip, per unit
    speed = SPEED * (2 if len(joints) == 1 else 1)
    drives = [motor for motor in motors.find_motors(model, data) if motor.joint in slides]
    force = 0.0
    for joint, actuator, ratio in drives:
        limit = abs(ratio or 1) * motors.effort_limit(model, joint, actuator)
        own, lever = spec.actuator(model.actuator(actuator).name), model.actuator_gear[actuator, 0]
        if limit == np.inf:
            limit = USUAL_FORCE * radius
            bound = limit / abs(ratio or lever)
            own.forcelimited, own.forcerange = 1, [-bound, bound]
        if motors.is_servo(model, actuator):
            kp = max(own.gainprm[0], limit * radius / FULL_FORCE_M / (ratio or 1) ** 2)
            own.gainprm[0], own.biasprm[1] = kp, -kp
        force += limit * (1 if ratio is None else len(slides))
    damping = float(f"{force / max(len(slides), 1) * radius / speed:.2g}")
    bare = [j for j in slides if model.dof_damping[model.jnt_dofadr[j]] < damping]
    for joint in (spec.joint(model.joint(j).name) for j in bare):
        joint.damping = np.eye(len(joint.damping))[0] * damping
        joint.armature = max(joint.armature, 2 * damping * model.opt.timestep)
    if bare:
        changes.append(
            f"The fingers get the gain, damping and inertia of a geared drive, at "
            f"{some(model.joint(j).name for j in bare)}: {force / radius:.3g} N in all move them "
            f"at {speed} m/s (robot.effort_limit)."
        )


def stop_creep(
    spec: mujoco.MjSpec, model: mujoco.MjModel, hand: int, robot: RobotConfig, changes: list[str]
) -> None:
    """Stiffen the friction for a single hinged jaw, if `robot.cone` is unset or elliptic.

    Such a jaw forms a wedge, out of which MuJoCo's soft friction lets a grasped object creep.
    """
    joints = finger_joints(model, hand)
    hinged = len(joints) == 1 and geometry.is_hinge(model, joints[0])
    if hinged and robot.cone in (None, "elliptic"):
        if robot.line_search_iterations is None:
            spec.option.ls_iterations = LINE_SEARCH
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        spec.option.impratio = max(spec.option.impratio, IMPRATIO)
        changes.append(
            f"Friction has an elliptic cone and an impratio of {spec.option.impratio:g}, so that "
            "nothing creeps out of the hinged jaw; ls_iterations is "
            f"{spec.option.ls_iterations} (robot.cone, robot.line_search_iterations)."
        )


def _lever(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> float:
    """How far in m a finger's tip moves per unit of its joint."""
    body = model.jnt_bodyid[joint]
    if not (geometry.is_hinge(model, joint) and geometry.link_colliders(model, body)):
        return 1
    offsets = geometry.body_outline(model, data, body)[:, :3] - data.xanchor[joint]
    return max(float(np.linalg.norm(np.cross(offsets, data.xaxis[joint]), axis=1).max()), PAD_M)


def find_gripper(
    model: mujoco.MjModel, data: mujoco.MjData, tool: Tool
) -> tuple[Gripper, Tool] | None:
    """Find the gripper beyond the tool's hand, or return None if no fingers close.

    Also returns the tool with its closing direction, and its point between the pads or on the fixed
    pad.
    """
    hand = model.body(tool.hand).id
    joints = finger_joints(model, hand)
    pulls = motors.moments(model, data)[:, geometry.dofs(model, joints)]
    actuators = np.flatnonzero(pulls.any(axis=1)).tolist()
    moving = np.flatnonzero(np.isin(model.body_weldid, model.jnt_bodyid[joints])).tolist()
    geoms = np.array(geometry.colliders(model, moving), int)
    if not (actuators and len(geoms)):
        return None
    ends = np.array([_ctrl_range(model, data, actuator, joints) for actuator in actuators])

    def pose(ctrl: np.ndarray) -> mujoco.MjData:
        return settled(model, data.qpos, hand, dict(zip(actuators, ctrl, strict=True)))

    def places(ctrl: np.ndarray) -> np.ndarray:
        return geometry.to_local(posed := pose(ctrl), hand, posed.geom_xpos[geoms])

    def gap(ctrl: np.ndarray) -> float:
        if len(joints) == 1:
            return float(np.linalg.norm(places(ctrl).mean(axis=0) - tool.point))
        return float(places(ctrl).var(axis=0).sum())

    for row, own in enumerate(np.eye(len(ends), dtype=bool)):  # closed first, then open
        low, high = (gap(np.where(own, end, ends.mean(axis=1))) for end in ends.T)
        ends[row] = ends[row] if low < high else ends[row, ::-1]
    if len(joints) == 1 and geometry.is_hinge(model, joints[0]):
        swing = np.ptp([pose(end).joint(joints[0]).qpos for end in ends.T])
        if swing > WIDEST and motors.is_servo(model, actuators[0]):
            ends[:, 1] = ends[:, 0] + (ends[:, 1] - ends[:, 0]) * WIDEST / swing
    stroke = places(ends[:, 1]) - places(ends[:, 0])
    stroke -= np.outer(stroke @ tool.approach, tool.approach)
    across = np.linalg.svd(stroke)[2][0]
    across *= np.sign(across[np.abs(across).argmax()])
    tool, half, wide = tool._replace(across=across), pose(ends.mean(axis=1)), pose(ends[:, 1])
    sides = [geoms[sign * stroke @ across > LEAST_STROKE_M / 4] for sign in (1, -1)]
    fixed = int(np.sum(stroke @ across) > 0) if len(joints) == 1 else None
    if fixed is not None:
        sides[1 - fixed], sides[fixed] = geoms, _fixed_finger(model, pose(ends[:, 0]), geoms, tool)
    if not all(map(len, sides)) or np.ptp([0, *stroke @ across]) < LEAST_STROKE_M:
        return None
    pads = [_pad(model, half, side, tool, sign) for side, sign in zip(sides, (1, -1), strict=True)]

    def in_hand(posed: mujoco.MjData) -> np.ndarray:
        world = [geometry.to_world(posed, body, point) for body, point in pads]
        return geometry.to_local(posed, hand, np.array(world))

    gripper = Gripper(
        actuators=[model.actuator(actuator).name for actuator in actuators],
        closed=ends[:, 0].tolist(),
        opened=ends[:, 1].tolist(),
        fingers=[[model.geom(geom).name for geom in side] for side in sides],
        pads=[(model.body(body).name, point.round(5).tolist()) for body, point in pads],
        width=round(float(np.ptp(in_hand(wide) @ across)), 4),
        fixed=fixed,
    )
    point = in_hand(half).mean(axis=0) if fixed is None else in_hand(half)[fixed]
    if fixed is not None and np.linalg.norm(point - tool.point) < PAD_M:
        point = tool.point  # such as a frame that the file marks on that jaw
    return gripper, tool._replace(point=point.round(5))


def _fixed_finger(
    model: mujoco.MjModel, closed: mujoco.MjData, jaw: np.ndarray, tool: Tool
) -> np.ndarray:
    """The hand's colliders that reach along the outer half of the moving `jaw`'s geoms."""
    hand = model.body(tool.hand).id

    def depths(geom: int) -> np.ndarray:
        spheres = geometry.outline(model, closed, geom)
        return geometry.to_local(closed, hand, spheres[:, :3]) @ tool.approach + spheres[:, 3]

    along = np.concatenate([depths(geom) for geom in jaw])
    solid = geometry.link_colliders(model, hand)
    return np.array([g for g in solid if depths(g).max() > (along.min() + along.max()) / 2], int)


def settled(
    model: mujoco.MjModel, qpos: np.ndarray, hand: int, ctrl: dict[int, float]
) -> mujoco.MjData:
    """The data after the fingers have come to rest under `ctrl`, without contacts or gravity."""
    model, fingers = copy.copy(model), geometry.dofs(model, finger_joints(model, hand))
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    model.opt.gravity[:], model.opt.timestep = 0, min(model.opt.timestep, 0.002)
    model.dof_armature[np.setdiff1d(np.arange(model.nv), fingers)] = HELD
    data = geometry.posed(model, qpos)
    data.ctrl[:] = data.actuator_length * [motors.is_servo(model, a) for a in range(model.nu)]
    data.ctrl[list(ctrl)] = list(ctrl.values())
    mujoco.mj_step(model, data, round(SETTLE_S / model.opt.timestep))
    free = np.isin(np.arange(model.nq), model.jnt_qposadr[model.dof_jntid[fingers]])
    return geometry.posed(model, np.where(free, data.qpos, qpos))


def _ctrl_range(
    model: mujoco.MjModel, data: mujoco.MjData, actuator: int, joints: list[int]
) -> np.ndarray:
    """The two ends of the ctrl of a gripper's actuator."""
    if model.actuator_ctrllimited[actuator]:
        return model.actuator_ctrlrange[actuator].copy()
    pulls = motors.moments(model, data)[actuator, model.jnt_dofadr[joints]]
    if not motors.is_servo(model, actuator):
        ends = motors.force_range(model, actuator) / model.actuator_gainprm[actuator, 0]
    elif model.jnt_limited[joints][pulls != 0].all():
        moves = pulls * (model.jnt_range[joints].T - data.qpos[model.jnt_qposadr[joints]])
        ends = data.actuator_length[actuator] + np.sort(moves, axis=0).sum(axis=1)
    else:
        ends = np.array([np.inf])
    if not np.isfinite(ends).all():
        raise UserError(
            f"The gripper's actuator '{model.actuator(actuator).name}' does not say how far it "
            "opens. Give it a ctrlrange, or its joints a range (robot.joint_range)."
        )
    return ends


def _pad(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: np.ndarray, tool: Tool, sign: int
) -> tuple[int, np.ndarray]:
    """A finger's inner face near its tip, as a body and a point in that body's frame."""
    hand = model.body(tool.hand).id
    outlines = [geometry.outline(model, data, geom) for geom in geoms]
    bodies = np.repeat(model.geom_bodyid[geoms], list(map(len, outlines)))
    spheres = np.concatenate(outlines)
    points, radii = geometry.to_local(data, hand, spheres[:, :3]), spheres[:, 3]
    depths, inwards = points @ tool.approach + radii, radii - sign * points @ tool.across
    near = depths > depths.max() - PAD_M / 2
    sideways = np.cross(tool.approach, tool.across)
    point = (depths.max() - PAD_M) * tool.approach - sign * inwards[near].max() * tool.across
    point += sideways * ((points[near] @ sideways).min() + (points[near] @ sideways).max()) / 2
    body = int(bodies[np.where(near, inwards, -np.inf).argmax()])
    return body, geometry.to_local(data, body, geometry.to_world(data, hand, point))
