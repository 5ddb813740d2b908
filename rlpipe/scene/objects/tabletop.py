"""An arm at a table: its tool and gripper, its workspace, the table, and the things on it."""

import itertools
from collections.abc import Iterator, Mapping

import mujoco
import numpy as np

from rlpipe.config.sections.entities import Entity
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots import geometry, stage
from rlpipe.robots.description import Agent, Workspace
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import rotors
from rlpipe.robots.infer.anatomy import Parts
from rlpipe.robots.infer.pose import with_overrides
from rlpipe.robots.names import names_of
from rlpipe.scene.objects import gripper as grippers
from rlpipe.scene.objects.grasp_trial import FACTORS, HOLDS, beside_fixed_jaw, grasp_fault
from rlpipe.scene.objects.gripper import Tool
from rlpipe.scene.objects.table import Table, add_table, find_benches, lay_floor
from rlpipe.scene.objects.workspace import find_workspace

CLEAR = "nothing is in the way of its objects"
PLACES = 12  # start positions that are tried along each side of the workspace
OVERLAP_M = 0.002  # an object that penetrates deeper is inside something
VARY = "rlpipe.tasks.objects.vary"  # the event that scales the object


def pose_arm(draft: Draft, parts: Parts, config: RobotConfig) -> Table:
    """Find the table, and point the tool down at it, so that servos are derived in that pose.

    The table is a bench of the file within the arm's reach, else the file's floor, else a plane
    through the base.
    """
    assert parts.hand
    tool, (model, data) = _estimate_tool(draft, *parts.hand), draft.compile()
    floor = stage.find_floor(draft.spec)
    joints = geometry.joints_to(model, model.body(tool.hand).id)
    level = data.geom(floor.name).xpos[2] if floor else data.body(parts.base).xpos[2]
    benches = find_benches(model, data, below=data.xanchor[joints, 2].max())
    tables = [*(bench for bench in benches if not floor or bench.top > level), Table(float(level))]
    if not floor:
        stage.add_floor(draft.spec, min(table.top for table in tables), [], "table")
    table, _ = _point_down(draft, tool, tables, config)
    lay_floor(draft, table, room=bool(floor))
    return table


def _estimate_tool(draft: Draft, hand: str, point: np.ndarray) -> Tool:
    """Estimate an arm's tool from the shape of its hand, without regard to a gripper.

    The tool points along the last joint's axis if it can roll about that, and otherwise away from
    the joint. Its point moves out to the end of the hand, which would hit the table first.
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
    if solid := geometry.tree_colliders(model, body):
        spheres = geometry.outlines(model, data, solid)
        ahead = (geometry.to_local(data, body, spheres[:, :3]) - point) @ away + spheres[:, 3]
        point = point + away * max(0, ahead.max() - grippers.PAD_M)
    return Tool(hand, point, away, np.linalg.svd(away[None])[2][1])


def _point_down(
    draft: Draft, tool: Tool, tables: list[Table], config: RobotConfig
) -> tuple[Table, Workspace]:
    """Pose the arm with its tool above a workspace, on the first of the tables that has one."""
    model, data = draft.compile()
    for table in tables:
        if found := find_workspace(model, data.qpos, tool, table, config.forward):
            draft.set_pose(model, with_overrides(model, found[1], config))
            return table, found[0]
    raise UserError(
        f"The arm cannot point its tool '{tool.hand}' down at the table, whose top is at z = "
        f"{tables[-1].top:g}. Check the joints' ranges, that the file's z is up, and that no floor "
        "in it lies far below the arm. Or set robot.end_effector or robot.forward."
    )


def set_up(draft: Draft, agent: Agent, table: Table, robot: RobotConfig, task: Task) -> None:
    """Fill in the agent's gripper, tool and workspace, once its servos are in place."""
    spec, (model, data) = draft.spec, draft.compile()
    tool = _estimate_tool(draft, str(agent.hand), np.array(agent.tip))
    hand = model.body(tool.hand).id
    grippers.gear_down(spec, model, data, hand, draft.changes)
    model, data = draft.compile()
    if found := grippers.find_gripper(model, data, tool):
        gripper, tool = found
        agent.gripper, ctrl = gripper, gripper.opened if task.grasps else gripper.closed
        if task.grasps:
            grippers.stop_creep(spec, model, hand, robot, draft.changes)
        draft.controls |= dict(zip(gripper.actuators, ctrl, strict=True))
        ids = {model.actuator(name).id: draft.controls[name] for name in gripper.actuators}
        draft.set_pose(model, grippers.settled(model, data.qpos, hand, ids).qpos)
    elif task.grasps:
        raise UserError(
            f"task={task.name} needs a gripper, and found none beyond the body "
            f"'{tool.hand}': two fingers with colliders, of which a motor moves one or both. Set "
            "robot.end_effector to the body that carries them. The built-in arm with a gripper is "
            "robot=arm_gripper."
        )
    if robot.end_effector in names_of(model, "site"):
        tool = tool._replace(point=np.array(agent.tip))
    agent.tip, agent.tool_axes = tool.point.tolist(), np.round(tool[2:], 6).tolist()
    _, agent.workspace = _point_down(draft, tool, [table], robot)
    if robot.armature is None:
        rotors.add_grasping_armature(draft, *draft.compile(), agent.joints)
    for body in geometry.subtree(model, model.body(agent.base).id):
        spec.body(model.body(body).name).gravcomp = 1
    draft.changes.append("The arm's weight is compensated, as its controller would do.")
    if not table.bench:
        add_table(draft, agent.base, agent.workspace)


def on_table(entities: Mapping[str, Entity], agent: Agent) -> dict[str, Entity]:
    """The entities, with each free one that has no `pos` at the centre of the workspace, if any."""
    space = agent.workspace
    centre = space and (*np.mean([space.low, space.high], axis=0)[:2], space.low[2])
    loose = _placed_names(entities) if centre else []
    return {**entities, **{n: entities[n].model_copy(update={"pos": centre}) for n in loose}}


def set_down(spec: mujoco.MjSpec, entities: Mapping[str, Entity], agent: Agent) -> None:
    """Raise the entities that `on_table` has placed until they rest on the table."""
    for name in _placed_names(entities) if agent.workspace else ():
        model = spec.compile()
        if not (geoms := geometry.tree_colliders(model, model.body(name).id)):
            raise UserError(f"task.scene.{name} has no geom that collides, so it cannot be moved.")
        bottom = geometry.bottom(model, geometry.posed(model, model.qpos0), geoms)
        spec.body(name).pos[2] += spec.body(name).pos[2] - bottom


def seat_object(spec: mujoco.MjSpec, agent: Agent, name: str, changes: list[str]) -> None:
    """Move the tool point from a fixed jaw to where the centre of the grasped entity will be."""
    if agent.gripper and agent.gripper.fixed is not None:
        seat = beside_fixed_jaw(spec.compile(), agent, name)
        changes.append(
            f"The tool point is {100 * np.linalg.norm(seat - agent.tip):.1f} cm from the fixed "
            f"jaw, where the centre of '{name}' is when it is grasped."
        )
        agent.tip = seat.round(5).tolist()


def try_objects(spec: mujoco.MjSpec, agent: Agent, task: Task) -> dict[str, str | None]:
    """The quick test's checks of the objects on the table, in the form of `Description.trial`."""
    faults = {}
    if task.scene:
        faults[CLEAR] = _obstruction(spec.compile(), task.scene, agent)
    if task.grasps:
        events = [term.params for term in task.events.values() if term.target == VARY]
        factors = {key: event[key] for event in events for key in FACTORS if event.get(key)}
        faults[HOLDS] = grasp_fault(spec.compile(), agent, task.grasps, factors)
    return faults


def describe_tool(agent: Agent) -> Iterator[str]:
    """The lines of `rlpipe check` on the gripper and the workspace, if the robot has them."""
    if gripper := agent.gripper:
        fingers = " and ".join(
            f"{body} (fixed)" if index == gripper.fixed else body
            for index, (body, _) in enumerate(gripper.pads)
        )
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
                    f"scene.{name}.scale=0.001 for a mesh in mm). Or move what is in the way, or "
                    "the workspace with robot.forward."
                )
    return None


def _placed_names(entities: Mapping[str, Entity]) -> list[str]:
    return [name for name, entity in entities.items() if entity.pos is None and entity.is_free]
