"""A quick simulation in plain MuJoCo that tests whether a gripper holds an object."""

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.description import Agent

HOLDS = "its gripper holds the object"
CLOSE_S, HOLD_S = 1.0, 1.0
LOAD = 1.5  # times the object's weight, as when it is lifted briskly
SLIP_M, SINK_M = 0.01, 0.003
OUT_M = 0.025  # how far the palm may push the object's centre out from between the pads


def grasp_fault(model: mujoco.MjModel, agent: Agent, name: str) -> str | None:
    """Close the fingers on the entity `name` in mid-air. Returns why the grasp fails, or None.

    The test changes `model`.
    """
    gripper, body, key = agent.gripper, model.body(name).id, f"task.scene.{name}"
    assert gripper
    data = geometry.at_home(model)
    hand, joint = data.body(str(agent.hand)), data.joint(f"{name}_free")
    rotation = hand.xmat.reshape(3, 3)
    geoms = geometry.colliders(model, geometry.subtree(model, body))
    spheres = np.concatenate([geometry.outline(model, data, geom) for geom in geoms])
    points, radii = spheres[:, :3] - data.xpos[body], spheres[:, 3:]
    angles = np.arange(36) * np.pi / 36
    along = points[:, :2] @ [np.cos(angles), np.sin(angles)]
    widths = (along + radii).max(axis=0) - (along - radii).min(axis=0)
    if widths.min() > gripper.width:
        return (
            f"'{name}' is {100 * widths.min():.3g} cm wide at its narrowest, and the gripper opens "
            f"to {100 * gripper.width:.3g} cm. Set {key}.size, or {key}.scale for a mesh (0.001 if "
            "it is in mm)."
        )
    across = rotation @ agent.tool_axes[1]
    turn = (np.arctan2(across[1], across[0]) - angles[widths.argmin()]) / 2
    mujoco.mju_mulQuat(joint.qpos[3:], [np.cos(turn), 0, 0, np.sin(turn)], joint.qpos[3:].copy())
    joint.qpos[:3] = hand.xpos + rotation @ agent.tip
    data.ctrl[:], gravity = model.key("home").ctrl, model.opt.gravity.copy()
    data.ctrl[[model.actuator(actuator).id for actuator in gripper.actuators]] = gripper.closed
    fixed = model.body_weldid[model.geom_bodyid] == 0  # so that the table cannot bear it
    model.geom_contype[fixed] = model.geom_conaffinity[fixed] = 0
    offsets = [joint.qpos[:3] - hand.xpos]
    for load, seconds in ((0, CLOSE_S), (LOAD, HOLD_S)):
        model.opt.gravity[:] = load * gravity
        mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
        offsets.append(joint.qpos[:3] - hand.xpos)
    if offsets[0][2] - offsets[1][2] > OUT_M:
        return (
            f"'{name}' is {100 * np.ptp(points[:, 2]):.3g} cm tall, and the fingers do not reach "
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
            f"The fingers sink {1e3 * depth:.0f} mm into '{name}'. Set {key}.hard=true, raise "
            "robot.substeps, or lower the fingers' robot.effort_limit."
        )
    return None
