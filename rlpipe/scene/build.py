"""From a user's file to the model that is trained, step by step."""

import tempfile
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.schema import Config, RobotConfig
from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots import adapt, geometry, reframe, stage, standing, whole_body
from rlpipe.robots.description import Description
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import anatomy, linkage, motors, pose, rotors, servos, stance
from rlpipe.robots.infer.agent import describe_agent
from rlpipe.robots.load import inertia, source
from rlpipe.robots.names import matching, names_of
from rlpipe.scene import store, timestep
from rlpipe.scene.entities import add_entities, adopt_motors
from rlpipe.scene.motion.clip import Clip, Skeleton
from rlpipe.scene.objects import grasp_trial, tabletop
from rlpipe.scene.report import inferred_values
from rlpipe.scene.scene import Robot
from rlpipe.scene.terrain import lay_terrain


def build_model(config: Config, folder: Path) -> Description:
    """Write the adapted model, its assets and its description into `folder`."""
    robot, task, body = config.robot, config.task, config.task.body
    if task.make:  # it brings its own model, so the run's scene is empty
        description = Description(agents=[], steps_factor=robot.steps_factor or 1, changes=[])
        store.save(mujoco.MjSpec(), description, folder)
        return description
    if robot.collisions == "feet" and body != "legged":
        raise UserError("robot.collisions=feet needs a legged task. Choose floor, all or none.")
    with tempfile.TemporaryDirectory() as scratch:
        changes: list[str] = []
        draft = Draft(source.load(source.locate(robot), robot, Path(scratch), changes), changes)
        spec, feet, axes = draft.spec, [], {}
        own_step = spec.option.timestep
        reframe.lift_floor(spec, changes)
        _set_ranges(draft, robot)
        model, _ = draft.compile()
        base = model.body(anatomy.find_base(model, robot)).name
        keyed = _take_keyframe(draft, model, robot)
        if body == "legged" and not robot.base:
            base = reframe.drop_empty_root(spec, base, changes)
        if body != "plain":
            stage.mount(spec, base, body == "legged", changes)
        if body == "legged":
            adapt.ensure_colliders(spec, model, model.body(base).id, changes)
            reframe.flatten_slab(spec, changes)
            inertia.mend_placeholders(spec, *draft.compile(), base, changes)
            axes = standing.turn_upright(draft, base, robot)
            feet = standing.stand(draft, base, robot, keyed)
        hand = _raise_hand(draft, base, robot, keyed) if body == "arm" else None
        if hand and task.table:  # its servos are derived in the pose that it works in
            tabletop.point_down(draft, base, tabletop.rough_tool(draft, *hand), robot)
        _fit_physics(draft, base, feet, hand[0] if hand else None, config)
        if feet or task.table:
            timestep.keep_loops_stiff(spec, own_step, changes)
        model, data = draft.compile()
        agents = [
            describe_agent(model, data, base, feet, hand, prefix, robot, task.whole_body)
            for prefix in robot.agents or [""]
        ]
        agents[0].axes = axes
        if by_default := bool(feet) and not robot.collisions:
            whole_body.collide_whole_body(draft, model, data, agents[0])
        if task.table:
            tabletop.set_up(draft, agents[0], config)
            model, data = draft.compile()
        _add_home(draft, model, data)
        held, control_dt = robot.control == "position", task.control_dt
        trial = timestep.tried(spec, agents[0], held, control_dt, own_step, changes)
        spec.delete(spec.key("home"))
        spec.nkey = 0
        stage.dress(spec, base, agents[0].height or 0.5)
        if feet:
            stage.add_imu(spec, base)
        matching(robot.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
        if task.scene:
            entities = tabletop.on_table(task.scene, agents[0])
            add_entities(spec, entities, robot, Path(scratch), changes)
            if task.whole_body:
                adopt_motors(draft, agents, task.scene, robot)
            tabletop.set_down(spec, task.scene, agents[0])
            if by_default:
                whole_body.clear_overlaps(draft, agents[0])
            model, data = draft.compile()
        if by_default:
            whole_body.limit_contacts(spec, model, agents[0])
        if config.terrain.kind == "rough":
            lay_terrain(spec, config.terrain, Path(scratch), changes)
        _add_home(draft, model, data)
        if config.export.motors:
            motors.check_motor_order(model, config.export.motors)
        if task.table and task.scene:
            trial[tabletop.CLEAR] = tabletop.in_the_way(spec.compile(), task.scene, agents[0])
        if task.grasps:
            trial[grasp_trial.HOLDS] = grasp_trial.fault(spec.compile(), agents[0], task.grasps)
        factor = robot.steps_factor or (robot.biped_steps_factor if len(feet) == 2 else 1)
        description = Description(agents=agents, steps_factor=factor, changes=changes, trial=trial)
        description.inferred = inferred_values(Robot(spec.compile(), agents[0]), robot, task.scene)
        clip = _fit_clips(spec, description, task) if task.clip else None
        store.save(spec, description, folder, clip)
    return description


def _fit_clips(spec: mujoco.MjSpec, description: Description, task: Task) -> Clip:
    from rlpipe.scene.motion.fit import fit_clips  # SciPy is slow to import

    skeleton = Skeleton(source.compile_spec(spec), description.agents[0].base)
    clip, description.clips = fit_clips(task, skeleton)
    return clip


def _set_ranges(draft: Draft, config: RobotConfig) -> None:
    """The file may give its angles in degrees."""
    model = source.compile_spec(draft.spec) if config.joint_range else None
    for pattern, bounds in config.joint_range.items():
        for name in matching([pattern], names_of(model, "joint"), "robot.joint_range"):
            joint = draft.spec.joint(name)
            degrees = joint.compiler.degree and joint.type != geometry.Joint.mjJNT_SLIDE
            joint.limited, joint.range = 1, np.degrees(bounds) if degrees else bounds
        draft.changes.append(f"The range of {pattern} is {list(bounds)} (robot.joint_range).")


def _take_keyframe(draft: Draft, model: mujoco.MjModel, config: RobotConfig) -> bool:
    """Start from the file's keyframe, if any. The keyframes go: they would not fit the edits."""
    key = pose.find_keyframe(model, config)
    qpos = pose.inside_limits(model, model.qpos0) if key is None else model.key_qpos[key]
    draft.set_pose(model, pose.with_overrides(model, qpos, config))
    if key is not None:
        controls = enumerate(model.key_ctrl[key])
        draft.controls = {model.actuator(index).name: value for index, value in controls}
    for keyframe in list(draft.spec.keys):
        draft.spec.delete(keyframe)
    draft.spec.nkey = 0
    return key is not None


def _raise_hand(
    draft: Draft, base_name: str, config: RobotConfig, keyed: bool
) -> tuple[str, np.ndarray]:
    model, data = draft.compile()
    hand, point = anatomy.find_tip(model, model.body(base_name).id, config)
    if not keyed or np.allclose(data.qpos, model.qpos0):
        ready = pose.ready_to_reach(model, data.qpos, hand, point)
        ready = pose.with_overrides(model, ready, config)
        if linkage.loops(model):
            ready = stance.closed(model, ready, [m.joint for m in motors.find_motors(model, data)])
        draft.set_pose(model, ready)
    return model.body(hand).name, point


def _fit_physics(
    draft: Draft, base_name: str, feet: list[str], hand: str | None, config: Config
) -> None:
    spec, changes, robot = draft.spec, draft.changes, config.robot
    if not stage.find_floor(spec):
        model, data = draft.compile()
        solid = geometry.all_colliders(model)
        lowest = geometry.bottom(model, data, solid) if solid and not feet else 0
        stage.add_floor(spec, min(0, round(lowest, 3), *stage.valleys(model, data)), changes)
    adapt.tune_solver(spec, robot, config.task.control_dt, changes)
    model, data = draft.compile()
    base = model.body(base_name).id
    soles = [g for foot in feet for g in anatomy.sole_geoms(model, data, model.body(foot).id)]
    sole_names = [model.geom(geom).name for geom in soles]
    if robot.control == "position":
        height = data.xpos[base, 2] - geometry.bottom(model, data, soles) if feet else None
        ends = [model.body(name).id for name in ([hand] if hand else feet)]
        limbs, wheels = (
            anatomy.limb_joints(model, ends),
            anatomy.wheels(model, data, ends * bool(feet)),
        )
        if height and limbs:
            if robot.armature is None:
                rotors.lighten(
                    spec, model, limbs, model.body_subtreemass[base] * height**2, changes
                )
                model, data = draft.compile()
            height = max(height, 0.9 * anatomy.leg_reach(model, data, ends))
        limbs = None if config.task.whole_body else limbs
        biped = len(feet) == 2
        servos.install_servos(spec, model, data, base, limbs, height, biped, wheels, robot, changes)
    if feet:
        if robot.collisions == "none":
            raise UserError("robot.collisions=none would let the robot fall through the floor.")
        adapt.tune_feet(spec, sole_names, robot, changes)
    adapt.choose_collisions(spec, model, base, soles, robot.collisions or "all", changes)
    model, data = draft.compile()
    rotors.add_armature(spec, model, data, robot, changes)
    adapt.set_margins(spec, model, robot, changes)
    adapt.simplify_shapes(spec, model, sole_names, robot, changes)
    model, data = draft.compile()
    adapt.exclude_overlaps(spec, model, data, base, changes)
    timestep.fit_to_springs(spec, model, data, config.task.control_dt, changes)
    timestep.calm_springs(spec, model, data, changes)


def _add_home(draft: Draft, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    ctrl = [draft.controls.get(model.actuator(index).name, 0) for index in range(model.nu)]
    for joint, actuator, ratio in motors.find_motors(model, data):
        holds = motors.is_servo(model, actuator)
        if ratio is None:
            ctrl[actuator] = data.qpos[model.jnt_qposadr[joint]] if holds else 0
        elif holds:
            ctrl[actuator] = data.actuator_length[actuator]
    draft.spec.add_key(name="home", qpos=data.qpos, ctrl=ctrl)
