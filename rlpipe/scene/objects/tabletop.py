"""An arm at a table: its tool and gripper, its workspace, the table, and the things on it."""

import itertools
from collections.abc import Iterator, Mapping

import mujoco
import numpy as np

from rlpipe.config.schema import RobotConfig
from rlpipe.config.sections.entities import Entity
from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots import geometry, stage
from rlpipe.robots.description import Agent, Workspace
from rlpipe.robots.draft import Draft
from rlpipe.robots.geometry import Geom
from rlpipe.robots.infer import rotors
from rlpipe.robots.infer.anatomy import Parts
from rlpipe.robots.infer.pose import with_overrides
from rlpipe.robots.names import names_of
from rlpipe.scene.objects import gripper as grippers
from rlpipe.scene.objects.grasp_trial import HOLDS, grasp_fault
from rlpipe.scene.objects.gripper import Tool
from rlpipe.scene.objects.workspace import find_workspace

BORDER_M, HEIGHT_M = 0.25, 0.7  # of the table around the workspace; above the room's floor
CLEAR = "nothing is in the way of its objects"
PLACES = 12  # start positions that are tried along each side of the workspace
OVERLAP_M = 0.002  # an object that penetrates deeper is inside something
WOOD, STEEL, ROOM = (0.82, 0.69, 0.5, 1), (0.25, 0.27, 0.3, 1), (0.56, 0.62, 0.69, 1)


def pose_arm(draft: Draft, parts: Parts, config: RobotConfig) -> None:
    """Point the tool down at the table, so that the servos are derived in the working pose."""
    assert parts.hand
    _point_down(draft, parts.base, _estimate_tool(draft, *parts.hand), config)


def _estimate_tool(draft: Draft, hand: str, point: np.ndarray) -> Tool:
    """Estimate an arm's tool from the shape of its hand, without regard to a gripper.

    The tool points along the last joint's axis if it can roll about that, and otherwise away from
    the joint. Its point moves out to the end of the hand, which would else meet the table first.
    """
    model, data = draft.compile()
    body = model.body(hand).id
    wrist = geometry.joints_to(model, body)[-1]
    outer = np.isin(model.geom_bodyid, geometry.subtree(model, model.jnt_bodyid[wrist]))
    points = [*geometry.to_local(data, body, data.geom_xpos[outer]), point]
    anchor = geometry.to_local(data, body, data.xanchor[wrist])
    away = max((p - anchor for p in points), key=np.linalg.norm)
    axis = data.xaxis[wrist] @ data.xmat[body].reshape(3, 3)
    away = away / length if (length := np.linalg.norm(away)) else axis
    if abs(axis @ away) > 0.5:
        away = axis * np.sign(axis @ away)
    elif np.linalg.norm(point - anchor) > 0.5 * length:
        away = (point - anchor) / np.linalg.norm(point - anchor)
    if solid := geometry.colliders(model, geometry.subtree(model, body)):
        spheres = np.concatenate([geometry.outline(model, data, geom) for geom in solid])
        ahead = (geometry.to_local(data, body, spheres[:, :3]) - point) @ away + spheres[:, 3]
        point = point + away * max(0, ahead.max() - grippers.PAD_M)
    return Tool(hand, point, away, np.linalg.svd(away[None])[2][1])


def _point_down(draft: Draft, base: str, tool: Tool, config: RobotConfig) -> Workspace:
    """Pose the arm with its tool above the workspace. The table's top is the floor."""
    model, data = draft.compile()
    if floor := stage.find_floor(draft.spec):
        top = data.geom(floor.name).xpos[2]
    else:
        top = data.body(base).xpos[2]
        stage.add_floor(draft.spec, top, [], "table")
        model, data = draft.compile()
    workspace, qpos = find_workspace(model, data.qpos, tool, top, config.forward)
    draft.set_pose(model, with_overrides(model, qpos, config))
    return workspace


def set_up(draft: Draft, agent: Agent, robot: RobotConfig, task: Task) -> None:
    """Fill in the agent's gripper, tool and workspace, once its servos are in place."""
    spec, (model, data) = draft.spec, draft.compile()
    tool = _estimate_tool(draft, str(agent.hand), np.array(agent.tip))
    grippers.gear_down(spec, model, data, model.body(tool.hand).id, draft.changes)
    model, data = draft.compile()
    if found := grippers.find_gripper(model, data, tool):
        gripper, tool = found
        agent.gripper, ctrl = gripper, gripper.opened if task.grasps else gripper.closed
        draft.controls |= dict(zip(gripper.actuators, ctrl, strict=True))
        ids = {model.actuator(name).id: draft.controls[name] for name in gripper.actuators}
        draft.set_pose(
            model, grippers.settled(model, data.qpos, model.body(tool.hand).id, ids).qpos
        )
    elif task.grasps:
        raise UserError(
            f"task={task.name} needs a gripper, and found none beyond the body "
            f"'{tool.hand}': two fingers with colliders, which a motor closes on each other. Set "
            "robot.end_effector to the body that carries them. The built-in arm with a gripper is "
            "robot=arm_gripper."
        )
    if robot.end_effector in names_of(model, "site"):
        tool = tool._replace(point=np.array(agent.tip))
    agent.tip, agent.tool_axes = tool.point.tolist(), np.round(tool[2:], 6).tolist()
    agent.workspace = _point_down(draft, agent.base, tool, robot)
    if robot.armature is None:
        rotors.add_grasping_armature(spec, *draft.compile(), agent.joints, draft.changes)
    for body in geometry.subtree(model, model.body(agent.base).id):
        spec.body(model.body(body).name).gravcomp = 1
    draft.changes.append("The arm's weight is compensated, as its controller would do.")
    _add_table(draft, agent)


def on_table(entities: Mapping[str, Entity], agent: Agent) -> dict[str, Entity]:
    """The entities, with each free one that has no `pos` at the centre of the workspace, if any."""
    space = agent.workspace
    centre = space and (*np.mean([space.low, space.high], axis=0)[:2], space.low[2])
    return {
        name: entity.model_copy(update={"pos": centre})
        if centre and _needs_placing(entity)
        else entity
        for name, entity in entities.items()
    }


def set_down(spec: mujoco.MjSpec, entities: Mapping[str, Entity], agent: Agent) -> None:
    """Raise the entities that `on_table` has placed until they rest on the table."""
    for name in _placed_names(entities) if agent.workspace else ():
        model = spec.compile()
        if not (geoms := geometry.colliders(model, geometry.subtree(model, model.body(name).id))):
            raise UserError(f"task.scene.{name} has no geom that collides, so it cannot be moved.")
        bottom = geometry.bottom(model, geometry.posed(model, model.qpos0), geoms)
        spec.body(name).pos[2] += spec.body(name).pos[2] - bottom


def try_objects(spec: mujoco.MjSpec, agent: Agent, task: Task) -> dict[str, str | None]:
    """The quick test's checks of the objects on the table, in the form of `Description.trial`."""
    faults = {}
    if task.scene:
        faults[CLEAR] = _obstruction(spec.compile(), task.scene, agent)
    if task.grasps:
        faults[HOLDS] = grasp_fault(spec.compile(), agent, task.grasps)
    return faults


def describe_tool(agent: Agent) -> Iterator[str]:
    """The lines of `rlpipe check` on the gripper and the workspace, if the robot has them."""
    if gripper := agent.gripper:
        fingers = " and ".join(body for body, _ in gripper.pads)
        yield (
            f"Gripper: the fingers {fingers} open to {100 * gripper.width:.1f} cm, with one "
            f"action for {', '.join(gripper.actuators)}"
        )
    if space := agent.workspace:
        spans = zip("xyz", space.low, space.high, strict=True)
        yield "Workspace, in m: " + ", ".join(
            f"{axis} {low:g} to {high:g}" for axis, low, high in spans
        )


def _obstruction(model: mujoco.MjModel, entities: Mapping[str, Entity], agent: Agent) -> str | None:
    """A message if an object could start inside something in the workspace, and otherwise None."""
    assert agent.workspace
    data, loose = geometry.at_home(model), _placed_names(entities)
    sides = np.linspace(agent.workspace.low[:2], agent.workspace.high[:2], PLACES).T
    roots = model.body_rootid[model.geom_bodyid]
    others = np.isin(roots, [model.body(name).id for name in loose])
    for name, place in itertools.product(loose, itertools.product(*sides)):
        body, data.joint(f"{name}_free").qpos[:2] = model.body(name).id, place
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for contact in data.contact:
            own, hit = roots[contact.geom] == body, contact.geom[~others[contact.geom]]
            if contact.dist < -OVERLAP_M and own.any() and hit.size:
                size = " x ".join(f"{2 * half:.3g}" for half in geometry.half_sizes(model, body))
                return (
                    f"'{name}', of {size} m, would start inside '{model.geom(hit[0]).name}' of the "
                    f"body '{model.body(model.geom_bodyid[hit[0]]).name}'. Make it smaller (task."
                    f"scene.{name}.scale=0.001 for a mesh in mm). Or take a bench out of the "
                    "robot's file, and its floor too: the table's top is then at the arm's base."
                )
    return None


def _placed_names(entities: Mapping[str, Entity]) -> list[str]:
    return [name for name, entity in entities.items() if _needs_placing(entity)]


def _needs_placing(entity: Entity) -> bool:
    return entity.pos is None and entity.is_free


def _add_table(draft: Draft, agent: Agent) -> None:
    """Add a table that is only visual. The plane stays the collider, as the cheapest shape."""
    spec, (_, data), space = draft.spec, draft.compile(), agent.workspace
    floor = stage.find_floor(spec)
    assert space and floor
    base, top = data.body(agent.base).xpos[:2], space.low[2]
    low = np.minimum(np.array(space.low[:2]) - BORDER_M, base - 0.15)
    high = np.maximum(np.array(space.high[:2]) + BORDER_M, base + 0.15)
    centre, half = (low + high) / 2, (high - low) / 2
    floor.pos, floor.size, floor.material, floor.rgba = [*centre, top], [*half, 0.1], "", WOOD
    boxes = [((*centre, top - 0.021), (*half, 0.02), WOOD)]
    boxes.append(((*centre, top - HEIGHT_M), (6, 6, 0.01), ROOM))
    for corner in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        place = (*(centre + (half - 0.05) * corner), top - HEIGHT_M / 2 - 0.02)
        boxes.append((place, (0.02, 0.02, HEIGHT_M / 2 - 0.02), STEEL))
    for number, (pos, size, rgba) in enumerate(boxes):
        box = spec.worldbody.add_geom(name=f"rlpipe_table_{number}", type=Geom.mjGEOM_BOX)
        box.pos, box.size, box.rgba, box.material, box.meshname = pos, size, rgba, "", ""
        box.contype = box.conaffinity = box.group = 0
    draft.changes.append(
        f"The plane '{floor.name}' at z = {top:.3g} is the top of a table, of {2 * half[0]:.2f} x "
        f"{2 * half[1]:.2f} m."
    )
