"""A quick simulation in plain MuJoCo that tests whether a gripper holds an object."""

import copy
import itertools
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.description import Agent

HOLDS = "its gripper holds the object"
CLOSE_S, HOLD_S = 1.0, 1.0
LOAD = 1.5  # times the object's weight, as when it is lifted briskly
SLIP_M, SINK_M = 0.01, 0.003
OUT_M = 0.025  # how far the palm may push the object's centre out from between the pads
CLEARANCE_M = 0.003  # between a fixed jaw and the object that it is lowered beside
ANGLES = np.radians(np.arange(180))
FACTORS = ("size", "mass", "friction")


def narrowest(model: mujoco.MjModel, name: str) -> tuple[float, float]:
    """An entity's least horizontal width in m, and that direction's angle from +x in rad."""
    directions = np.column_stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES])
    widths = geometry.widths(model, geometry.at_home(model), _colliders(model, name), directions)
    best = widths.round(6).argmin()
    return float(widths[best]), float(ANGLES[best])


def beside_fixed_jaw(model: mujoco.MjModel, agent: Agent, name: str) -> np.ndarray:
    """The place of an entity's centre when it stands just beside the fixed jaw; hand frame."""
    assert agent.gripper and agent.gripper.fixed is not None
    inwards = np.array(agent.tool_axes[1]) * (-1 if agent.gripper.fixed == 0 else 1)
    jaw = [model.geom(geom).id for geom in agent.gripper.fingers[agent.gripper.fixed]]
    data, half = geometry.at_home(model), narrowest(model, name)[0] / 2
    quat, pairs = (
        _grasp_orientation(model, agent, name),
        [*itertools.product(jaw, _colliders(model, name))],
    )
    for distance in np.arange(half, agent.gripper.width, 0.001):
        _put_in_hand(data, agent, name, point := agent.tip + distance * inwards, quat)
        mujoco.mj_kinematics(model, data)
        if min(mujoco.mj_geomDistance(model, data, *pair, 1, None) for pair in pairs) > CLEARANCE_M:
            return point
    return agent.tip + half * inwards


def grasp_fault(
    model: mujoco.MjModel, agent: Agent, name: str, factors: Mapping[str, Sequence[float]]
) -> str | None:
    """Close the fingers on the entity `name` in mid-air. Returns why a grasp fails, or None.

    `factors` has the ranges by which training scales the entity's size, mass and friction. The
    nominal entity is tried, and then each end of the sizes and masses, at the least friction.
    """
    sizes, masses, frictions = (factors.get(factor, [1]) for factor in FACTORS)
    for case in dict.fromkeys([(1, 1, 1), *itertools.product(sizes, masses, [min(frictions)])]):
        if fault := _try_grasp(_varied(model, name, *case), agent, name):
            varied = [f"{f} x {x:g}" for f, x in zip(FACTORS, case, strict=True) if x != 1]
            return f"With {', '.join(varied)} from task.events, {fault}" if varied else fault
    return None


def _try_grasp(model: mujoco.MjModel, agent: Agent, name: str) -> str | None:
    """Try one grasp, loaded along the tool's axis. Returns its fault or None. Edits `model`."""
    gripper, body, key = agent.gripper, model.body(name).id, f"task.scene.{name}"
    assert gripper
    if (width := narrowest(model, name)[0]) > gripper.width:
        return (
            f"'{name}' is {100 * width:.3g} cm wide at its narrowest, and the gripper opens "
            f"to {100 * gripper.width:.3g} cm. Set {key}.size, or {key}.scale for a mesh (0.001 if "
            "it is in mm)."
        )
    data, geoms = geometry.at_home(model), _colliders(model, name)
    (height,) = geometry.widths(model, data, geoms, np.eye(3)[2:])
    hand, joint = data.body(str(agent.hand)), data.joint(f"{name}_free")
    down = hand.xmat.reshape(3, 3) @ agent.tool_axes[0]
    _put_in_hand(data, agent, name, np.array(agent.tip), _grasp_orientation(model, agent, name))
    data.ctrl[:], gravity = model.key("home").ctrl, np.linalg.norm(model.opt.gravity) * down
    data.ctrl[[model.actuator(actuator).id for actuator in gripper.actuators]] = gripper.closed
    fixed = model.body_weldid[model.geom_bodyid] == 0  # so that the table cannot bear it
    model.geom_contype[fixed] = model.geom_conaffinity[fixed] = 0
    offsets = [joint.qpos[:3] - hand.xpos]
    for load, seconds in ((0, CLOSE_S), (LOAD, HOLD_S)):
        model.opt.gravity[:] = load * gravity
        mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
        offsets.append(joint.qpos[:3] - hand.xpos)
    if (offsets[1] - offsets[0]) @ down > OUT_M and height > width:
        return (
            f"'{name}' is {100 * height:.3g} cm tall, and the fingers do not reach "
            f"down to its centre. Lay it on its side with {key}.quat, or take a shorter one."
        )
    if not np.linalg.norm(offsets[2] - offsets[1]) < SLIP_M:
        return (
            f"'{name}', of {model.body_subtreemass[body]:.3g} kg, slips out of the closed gripper. "
            f"Lower {key}.mass, or raise {key}.friction or the fingers' robot.effort_limit."
        )
    depth = max((-c.dist for c in data.contact if set(c.geom) & set(geoms)), default=0)
    if depth > SINK_M:
        return (
            f"'{name}' lets the fingers sink in by {1e3 * depth:.0f} mm. Set {key}.hard=true, "
            "raise robot.substeps, or lower the fingers' robot.effort_limit."
        )
    return None


def _colliders(model: mujoco.MjModel, name: str) -> list[int]:
    return geometry.tree_colliders(model, model.body(name).id)


def _grasp_orientation(model: mujoco.MjModel, agent: Agent, name: str) -> np.ndarray:
    """The entity's quaternion with its top to the palm, and its narrow side between the fingers."""
    data, quat, squared = geometry.at_home(model), np.zeros(4), np.zeros(4)
    down, across = agent.tool_axes @ data.body(str(agent.hand)).xmat.reshape(3, 3).T
    angle = narrowest(model, name)[1]
    narrow = np.array([np.cos(angle), np.sin(angle), 0])
    standing = np.array([narrow, [-narrow[1], narrow[0], 0], [0, 0, 1]])
    mujoco.mju_mat2Quat(
        quat, (np.array([across, np.cross(across, down), -down]).T @ standing).ravel()
    )
    mujoco.mju_mulQuat(squared, quat, data.joint(f"{name}_free").qpos[3:])
    return squared


def _put_in_hand(
    data: mujoco.MjData, agent: Agent, name: str, point: np.ndarray, quat: np.ndarray
) -> None:
    place = geometry.to_world(data, data.body(str(agent.hand)).id, point)
    data.joint(f"{name}_free").qpos = np.append(place, quat)


def _varied(
    model: mujoco.MjModel, name: str, size: float, mass: float, friction: float
) -> mujoco.MjModel:
    """A copy of the model, with the entity's size, mass and friction scaled as training does."""
    model, geoms = copy.copy(model), _colliders(model, name)
    bodies = geometry.subtree(model, model.body(name).id)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # its boxes do not scale
    for field in (model.geom_size, model.geom_pos, model.geom_rbound):
        field[geoms] *= size
    model.body_ipos[bodies] *= size
    model.body_pos[bodies[1:]] *= size
    model.body_mass[bodies] *= mass
    model.body_subtreemass[bodies] *= mass
    model.body_inertia[bodies] *= mass * size**2
    model.geom_friction[geoms] *= friction
    return model
