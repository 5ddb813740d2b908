"""From a user's file to the model that is trained, step by step."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.schema import Config, RobotConfig
from rlpipe.errors import UserError
from rlpipe.scene import adapt, geometry, stage, store
from rlpipe.scene.description import Agent, Description, Foot
from rlpipe.scene.entities import add_entities
from rlpipe.scene.infer import anatomy, pose, servos, symmetry
from rlpipe.scene.load import source
from rlpipe.scene.names import by_name, matching
from rlpipe.scene.terrain import lay_terrain


@dataclass
class Draft:
    """A model under edit. Its pose is kept by name, since ids shift with every change."""

    spec: mujoco.MjSpec
    changes: list[str]
    angles: dict[str, np.ndarray] = field(default_factory=dict)
    controls: dict[str, float] = field(default_factory=dict)

    def compile(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = source.compile_spec(self.spec)
        data = mujoco.MjData(model)
        for name, value in self.angles.items():
            if self.spec.joint(name):
                data.joint(name).qpos = value
        return model, geometry.posed(model, data.qpos)

    def set_pose(self, model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
        data = geometry.posed(model, qpos)
        self.angles = {model.joint(j).name: data.joint(j).qpos.copy() for j in range(model.njnt)}
        return data


def build_model(config: Config, folder: Path) -> Description:
    """Write the adapted model, its assets and its description into `folder`."""
    robot, body = config.robot, config.task.body
    if config.task.make:  # it brings its own model, so the run's scene is empty
        description = Description(agents=[], steps_factor=robot.steps_factor or 1, changes=[])
        store.save(mujoco.MjSpec(), description, folder)
        return description
    if robot.collisions == "feet" and body != "legged":
        raise UserError("robot.collisions=feet needs a legged task. Choose floor, all or none.")
    with tempfile.TemporaryDirectory() as scratch:
        changes: list[str] = []
        draft = Draft(source.load(source.locate(robot), robot, Path(scratch), changes), changes)
        spec = draft.spec
        model, _ = draft.compile()
        base = model.body(anatomy.find_base(model, robot)).name
        keyed = _take_keyframe(draft, model, robot)
        if body != "plain":
            stage.mount(spec, base, body == "legged", changes)
        if body == "legged":
            adapt.ensure_colliders(spec, model, model.body(base).id, changes)
        feet = _stand(draft, base, robot, keyed) if body == "legged" else []
        hand = _raise_hand(draft, base, robot, keyed) if body == "arm" else None
        _fit_physics(draft, base, feet, config)
        model, data = draft.compile()
        agents = [
            _describe(model, data, base, feet, hand, prefix, robot)
            for prefix in robot.agents or [""]
        ]
        stage.dress(spec, base, agents[0].height or 0.5)
        if feet:
            stage.add_imu(spec, base)
        matching(robot.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
        if config.task.scene:
            add_entities(spec, config.task.scene, robot, Path(scratch), changes)
            model, data = draft.compile()
        if config.terrain.kind == "rough":
            lay_terrain(spec, config.terrain, Path(scratch), changes)
        _add_home(draft, model, data)
        factor = robot.steps_factor or (robot.biped_steps_factor if len(feet) == 2 else 1)
        description = Description(agents=agents, steps_factor=factor, changes=changes)
        store.save(spec, description, folder)
    return description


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


def _stand(draft: Draft, base_name: str, config: RobotConfig, keyed: bool) -> list[str]:
    """Find the feet and put the robot on them, at the origin."""
    model, data = draft.compile()
    base = model.body(base_name).id
    feet = anatomy.find_feet(model, data, base, config)
    legs = model.jnt_qposadr[[j for foot in feet for j in geometry.joints_to(model, foot)]]
    qpos = data.qpos
    if not keyed or np.allclose(qpos[legs], model.qpos0[legs]):
        qpos = pose.with_overrides(model, pose.crouched(model, qpos, feet), config)
    data = geometry.posed(model, qpos)
    soles = [geom for foot in feet for geom in anatomy.sole_geoms(model, data, foot)]
    height = data.xpos[base, 2] - geometry.bottom(model, data, soles)
    floor = stage.find_floor(draft.spec)
    ground = data.geom(floor.name).xpos[2] if floor else 0
    start = model.jnt_qposadr[model.body_jntadr[base]]
    data.qpos[start : start + 3] = [0, 0, ground + height]
    draft.set_pose(model, data.qpos)
    return [model.body(foot).name for foot in feet]


def _raise_hand(
    draft: Draft, base_name: str, config: RobotConfig, keyed: bool
) -> tuple[str, np.ndarray]:
    model, data = draft.compile()
    hand, point = anatomy.find_tip(model, model.body(base_name).id, config)
    if not keyed or np.allclose(data.qpos, model.qpos0):
        ready = pose.ready_to_reach(model, data.qpos, hand, point)
        draft.set_pose(model, pose.with_overrides(model, ready, config))
    return model.body(hand).name, point


def _fit_physics(draft: Draft, base_name: str, feet: list[str], config: Config) -> None:
    spec, changes, robot = draft.spec, draft.changes, config.robot
    if not stage.find_floor(spec):
        model, data = draft.compile()
        solid = geometry.all_colliders(model)
        lowest = geometry.bottom(model, data, solid) if solid and not feet else 0
        stage.add_floor(spec, min(0, round(lowest, 3)), changes)
    adapt.tune_solver(spec, robot, config.task.control_dt, changes)
    model, data = draft.compile()
    base = model.body(base_name).id
    soles = [g for foot in feet for g in anatomy.sole_geoms(model, data, model.body(foot).id)]
    sole_names = [model.geom(geom).name for geom in soles]
    if robot.control == "position":
        height = data.xpos[base, 2] - geometry.bottom(model, data, soles) if feet else None
        servos.install_servos(spec, model, data, base, height, robot, changes)
    if feet:
        if robot.collisions == "none":
            raise UserError("robot.collisions=none would let the robot fall through the floor.")
        adapt.tune_feet(spec, sole_names, robot, changes)
    mode = robot.collisions or ("feet" if feet else "all")
    adapt.choose_collisions(spec, model, base, soles, mode, changes)
    model, data = draft.compile()
    servos.add_armature(spec, model, data, robot, changes)
    adapt.set_margins(spec, model, robot, changes)
    adapt.simplify_shapes(spec, model, sole_names, robot, changes)
    adapt.exclude_overlaps(spec, *draft.compile(), base, changes)


def _describe(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    base_name: str,
    feet: list[str],
    hand: tuple[str, np.ndarray] | None,
    prefix: str,
    config: RobotConfig,
) -> Agent:
    driven = {
        model.joint(joint).name: actuator
        for joint, actuator in servos.joint_actuators(model).items()
        if model.joint(joint).name.startswith(prefix)
    }
    if config.joints:
        names = matching([prefix + name for name in config.joints], list(driven), "robot.joints")
    else:
        ends = [model.body(name).id for name in ([hand[0]] if hand else feet)]
        limbs = {model.joint(j).name for end in ends for j in geometry.joints_to(model, end)}
        names = [name for name in driven if name in limbs or not ends]
    if not names:
        raise UserError(
            f"No joint{f' named {prefix}*' if prefix else ''} that the task needs has an actuator "
            "of its own. Add one to the file, or name others in robot.joints."
        )
    joints = [model.joint(name).id for name in names]
    base = model.body_rootid[model.jnt_bodyid[joints[0]]] if prefix else model.body(base_name).id
    low, high = pose.limits(model, joints)
    usual = np.minimum(0.3 if feet else 0.6, (high - low) / 2)
    given = by_name(config.action_scale, names, "robot.action_scale")
    agent = Agent(
        base=model.body(base).name,
        joints=names,
        actuators=[model.actuator(driven[name]).name for name in names],
        action_scale=[
            given.get(name, scale if config.control == "position" else 1)
            for name, scale in zip(names, usual.round(3), strict=True)
        ],
    )
    if hand:
        agent.hand, agent.tip = hand[0], hand[1].tolist()
    if feet:
        agent.mirror = symmetry.mirror_joints(model, data, base, joints)
        _describe_legs(agent, model, data, feet, config)
    return agent


def _describe_legs(
    agent: Agent, model: mujoco.MjModel, data: mujoco.MjData, feet: list[str], config: RobotConfig
) -> None:
    base, bodies = model.body(agent.base).id, [model.body(name).id for name in feet]
    soles = [anatomy.sole_geoms(model, data, body) for body in bodies]
    places = np.array([data.geom_xpos[geoms].mean(axis=0) for geoms in soles]) - data.xpos[base]
    offsets, mirrors = anatomy.gait_offsets(places), symmetry.mirror_points(places)
    agent.feet = [
        Foot(
            body=feet[index],
            geoms=[model.geom(geom).name for geom in soles[index]],
            spheres=anatomy.sole_spheres(model, data, body).tolist(),
            offset=offsets[index],
            mirror=mirrors[index],
        )
        for index, body in enumerate(bodies)
    ]
    standing = data.xpos[base, 2] - geometry.bottom(model, data, soles[0])
    agent.height = config.height or round(standing, 3)
    # Power laws through two robots that walk well: 0.28 m tall (0.5 s, 7 cm) and 0.75 m (0.7 s).
    size = agent.height / 0.28
    agent.gait_period = config.gait_period or round(0.5 * size ** (1 / 3), 2)
    agent.swing_height = config.swing_height or round(0.07 * min(size, size**0.15), 3)


def _add_home(draft: Draft, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    ctrl = [draft.controls.get(model.actuator(index).name, 0) for index in range(model.nu)]
    for joint, actuator in servos.joint_actuators(model).items():
        holds = servos.is_servo(model, actuator)
        ctrl[actuator] = data.qpos[model.jnt_qposadr[joint]] if holds else 0
    draft.spec.add_key(name="home", qpos=data.qpos, ctrl=ctrl)
