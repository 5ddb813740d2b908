"""Finding a parallel gripper, by moving the motors beyond the hand and watching what follows."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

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
FULL_FORCE_M = 0.01  # a finger's servo pushes with all its force when it is this far off
HELD = 1e4  # an armature that keeps the arm still


class Tool(NamedTuple):
    """An arm's tool point and directions. The point and unit vectors are in the frame of `hand`."""

    hand: str
    point: np.ndarray
    approach: np.ndarray  # where it points
    across: np.ndarray  # where its fingers close


def finger_joints(model: mujoco.MjModel, hand: int) -> list[int]:
    """The hinges and slides beyond the hand."""
    beyond = set(geometry.subtree(model, model.body_weldid[hand])) - {model.body_weldid[hand]}
    joints = [j for j in range(model.njnt) if model.jnt_bodyid[j] in beyond]
    return [joint for joint in joints if geometry.is_scalar(model, joint)]


def gear_down(
    spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, hand: int, changes: list[str]
) -> None:
    """Give sliding fingers the speed and inertia of a geared drive. Bare ones would slam shut."""
    joints = finger_joints(model, hand)
    slides = [j for j in joints if model.jnt_type[j] == int(geometry.Joint.mjJNT_SLIDE)]
    drives = [motor for motor in motors.find_motors(model, data) if motor.joint in slides]
    force = 0.0
    for joint, actuator, ratio in drives:
        limit = abs(ratio or 1) * motors.effort_limit(model, joint, actuator)
        own, lever = spec.actuator(model.actuator(actuator).name), model.actuator_gear[actuator, 0]
        if limit == np.inf:
            limit, bound = USUAL_FORCE, USUAL_FORCE / abs(ratio or lever)
            own.forcelimited, own.forcerange = 1, [-bound, bound]
        if motors.is_servo(model, actuator):
            kp = max(own.gainprm[0], limit / FULL_FORCE_M / (ratio or 1) ** 2)
            own.gainprm[0], own.biasprm[1] = kp, -kp
        force += limit * (1 if ratio is None else len(slides))
    damping = float(f"{force / max(len(slides), 1) / SPEED:.2g}")
    bare = [j for j in slides if model.dof_damping[model.jnt_dofadr[j]] < damping]
    for joint in (spec.joint(model.joint(j).name) for j in bare):
        joint.damping = np.eye(len(joint.damping))[0] * damping
        joint.armature = max(joint.armature, 2 * damping * model.opt.timestep)
    if bare:
        changes.append(
            f"The fingers {some(model.joint(j).name for j in bare)} get the gain, damping and "
            f"inertia of a geared drive: {force:.3g} N in all move them at {SPEED} m/s "
            "(robot.effort_limit)."
        )


def find_gripper(
    model: mujoco.MjModel, data: mujoco.MjData, tool: Tool
) -> tuple[Gripper, Tool] | None:
    """The gripper, and the tool with its point between the pads. None if no fingers close."""
    hand = model.body(tool.hand).id
    joints = finger_joints(model, hand)
    pulls = motors.moments(model, data)[:, geometry.dofs(model, joints)]
    actuators = np.flatnonzero(pulls.any(axis=1)).tolist()
    moving = np.flatnonzero(np.isin(model.body_weldid, model.jnt_bodyid[joints])).tolist()
    geoms = np.array(geometry.colliders(model, moving), int)
    if not actuators or len(geoms) < 2:
        return None
    ends = np.array([_ctrl_range(model, data, actuator, joints) for actuator in actuators])

    def places(ctrl: np.ndarray) -> np.ndarray:
        posed = settled(model, data.qpos, hand, dict(zip(actuators, ctrl, strict=True)))
        return geometry.to_local(posed, hand, posed.geom_xpos[geoms])

    for row, own in enumerate(np.eye(len(ends), dtype=bool)):  # closed first, then open
        low, high = (places(np.where(own, end, ends.mean(1))).var(axis=0).sum() for end in ends.T)
        ends[row] = ends[row] if low < high else ends[row, ::-1]
    stroke = places(ends[:, 1]) - places(ends[:, 0])
    stroke -= np.outer(stroke @ tool.approach, tool.approach)
    across = np.linalg.svd(stroke)[2][0]
    across *= np.sign(across[np.abs(across).argmax()])
    sides = [geoms[sign * stroke @ across > LEAST_STROKE_M / 4] for sign in (1, -1)]
    if not all(map(len, sides)) or np.ptp(stroke @ across) < LEAST_STROKE_M:
        return None
    tool = tool._replace(across=across)
    half, wide = (
        settled(model, data.qpos, hand, dict(zip(actuators, ctrl, strict=True)))
        for ctrl in (ends.mean(axis=1), ends[:, 1])
    )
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
    )
    return gripper, tool._replace(point=in_hand(half).mean(axis=0).round(5))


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
