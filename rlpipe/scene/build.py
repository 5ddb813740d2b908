"""Building the model that is trained: the robot first, then its scene, terrain and clips."""

import tempfile
from pathlib import Path

import mujoco

from rlpipe.config.parts import EnvSettings
from rlpipe.config.schema import HeldMotor
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots import stage, timestep, whole_body
from rlpipe.robots.default_pose import pose_robot
from rlpipe.robots.description import Agent, Description
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer.agent import describe_agent, steps_factor
from rlpipe.robots.infer.motors import check_motor_order, find_motors
from rlpipe.robots.load import source
from rlpipe.robots.names import by_name, matching
from rlpipe.robots.report import inferred_values
from rlpipe.robots.robot import Robot
from rlpipe.robots.tuning import tune_physics
from rlpipe.scene import store
from rlpipe.scene.entities import add_entities, adopt_motors
from rlpipe.scene.objects import tabletop
from rlpipe.scene.terrain.geoms import add_terrain


def build_model(
    config: EnvSettings, folder: Path, motors: list[str | HeldMotor | None] | None = None
) -> Description:
    """Write the adapted model, its assets and its description into `folder`.

    `motors` is `export.motors`, which is checked against the model.
    """
    robot, task = config.robot, config.task
    if task.make:  # the environment brings its own model, so the run's scene is empty
        description = Description(agents=[], steps_factor=robot.steps_factor or 1, changes=[])
        store.save(mujoco.MjSpec(), description, folder)
        return description
    if robot.collisions == "feet" and task.body != "legged":
        raise UserError("robot.collisions=feet needs a legged task. Choose floor, all or none.")
    with tempfile.TemporaryDirectory() as scratch:
        changes: list[str] = []
        spec = source.load(source.locate(robot), robot, Path(scratch), changes)
        draft = Draft(spec, changes)
        agents, trial = _adapt_robot(draft, robot, task)
        if task.scene:
            _add_scene(draft, agents, robot, task, Path(scratch))
        model, data = draft.compile()
        if whole_body.applies_to(agents[0], robot):
            whole_body.limit_contacts(spec, model, agents[0])
        if config.terrain.is_uneven:
            add_terrain(spec, config.terrain, agents[0].height or 0, Path(scratch), changes)
        draft.add_home(model, data)
        if motors:
            check_motor_order(model, motors)
        if task.grasps:
            tabletop.seat_object(spec, agents[0], task.grasps, changes)
        if task.table:
            trial |= tabletop.try_objects(spec, agents[0], task)
        model, clip = source.compile_spec(spec), None
        description = Description(
            agents=agents,
            steps_factor=steps_factor(agents[0], robot),
            changes=changes,
            trial=trial,
            inferred=inferred_values(Robot(model, agents[0]), robot, task.scene),
        )
        if task.clip:
            from rlpipe.scene.motion.fit import fit_clips  # SciPy is slow to import

            clip, description.clips = fit_clips(task, Robot(model, agents[0]))
        store.save(spec, description, folder, clip)
    return description


def _adapt_robot(
    draft: Draft, config: RobotConfig, task: Task
) -> tuple[list[Agent], dict[str, str | None]]:
    """Adapt the robot's file, without the task's entities. Returns its agents and quick test."""
    spec, changes, own_step = draft.spec, draft.changes, draft.spec.option.timestep
    parts = pose_robot(draft, task.body, config)
    table = tabletop.pose_arm(draft, parts, config) if task.table else None
    tune_physics(draft, parts, config, task.control_dt, task.whole_body)
    if parts.feet or task.table:
        timestep.keep_loops_stiff(spec, own_step, changes)
    model, data = draft.compile()
    agents = [
        describe_agent(model, data, parts, prefix, config, task.whole_body)
        for prefix in config.agents or [""]
    ]
    agent = agents[0]
    agent.axes = parts.axes
    driven = [model.joint(motor.joint).name for motor in find_motors(model, data)]
    agent.damped = list(by_name(config.damping, driven, "robot.damping"))
    if whole_body.applies_to(agent, config):
        whole_body.collide_whole_body(draft, model, data, agent)
    if table:
        tabletop.set_up(draft, agent, table, config, task)
        model, data = draft.compile()
    draft.add_home(model, data)
    servos = config.control == "position"
    trial = timestep.run_quick_test(spec, agent, servos, task.control_dt, own_step, changes)
    draft.delete_keyframes()
    stage.add_visuals(spec, parts.base, agent.height or 0.5)
    if parts.feet:
        stage.add_imu(spec, parts.base)
    matching(config.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
    return agents, trial


def _add_scene(
    draft: Draft, agents: list[Agent], config: RobotConfig, task: Task, scratch: Path
) -> None:
    """Add the entities of `task.scene`."""
    entities = tabletop.on_table(task.scene, agents[0])
    keyed = add_entities(draft.spec, entities, config, scratch, draft.changes, agents[0].base)
    if task.whole_body:
        adopt_motors(draft, agents, task.scene, config, keyed)
    tabletop.set_down(draft.spec, task.scene, agents[0])
    if whole_body.applies_to(agents[0], config):
        whole_body.clear_overlaps(draft, agents[0])
