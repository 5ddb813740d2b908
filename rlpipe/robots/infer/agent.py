"""Describing one robot of the finished model: the joints that its policy moves, and its gait."""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import Agent, Foot, is_biped
from rlpipe.robots.infer import anatomy, gaits, linkage, motors, symmetry
from rlpipe.robots.infer.hand import find_tip
from rlpipe.robots.infer.motors import Motor
from rlpipe.robots.names import by_name, matching

LEG_SCALE, ARM_SCALE, WHEEL_SCALE = 0.3, 0.6, 0.5  # per unit of action: rad, rad, m/s of the rim
# The least and the ideal foot travel per unit of action, in standing heights.
STRIDE = (0.2, 0.27)
# A foot that cannot move straight ahead, as an ant's, skids unless the body rocks.
ASKEW = 0.25  # a foot is askew if it misses that direction by an angle of this sine or more
# Factors for such legs. Short strides need less rocking, and low swings land softly.
ASKEW_PERIOD, ASKEW_SWING, ASKEW_SLIP = 0.7, 0.65, 3
ROCKING_PERIOD = 0.8  # in a pace or a bound, the body falls to one side during each step


def describe_agent(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    parts: anatomy.Parts,
    prefix: str,
    config: RobotConfig,
    whole_body: bool,
) -> Agent:
    """Describe the robot whose joints' names start with `prefix`, in the pose of `data`."""
    feet, hand, ends = parts.feet, parts.hand, parts.ends(model)
    limbs = None if whole_body else anatomy.limb_joints(model, ends)
    driven = _driven(model, data, limbs, prefix, config)
    joints = [motor.joint for motor in driven]
    names = [model.joint(joint).name for joint in joints]
    base = model.body_rootid[model.jnt_bodyid[joints[0]]] if prefix else model.body(parts.base).id
    wheels = anatomy.wheels(model, data, ends) if feet else {}
    legs = [joint for joint in joints if joint not in wheels]
    levers = _levers(model, data, ends, legs) if feet else np.zeros(0)
    usual_scale = _leg_scale(model, data, base, ends[0], levers) if feet else ARM_SCALE
    given = by_name(config.action_scale, names, "robot.action_scale")

    def scale(motor: Motor, name: str) -> float:
        if motor.joint in wheels and config.control == "position":
            return given.get(name, round(WHEEL_SCALE / wheels[motor.joint], 2))
        return _action_scale(model, motor, config, usual_scale, given.get(name))

    agent = Agent(
        base=model.body(base).name,
        joints=names,
        actuators=[model.actuator(motor.actuator).name for motor in driven],
        action_scale=list(map(scale, driven, names)),
        wheels=[name for name, joint in zip(names, joints, strict=True) if joint in wheels],
    )
    if hand:
        agent.hand, agent.tip = hand[0], hand[1].tolist()
    if feet and config.end_effector:  # a legged robot with an arm of its own
        body, point = find_tip(model, base, config)
        agent.hand, agent.tip = model.body(body).name, point.tolist()
    if feet:
        agent.mirror = symmetry.mirror_motors(model, data, base, driven)
        _describe_legs(agent, model, data, feet, not wheels and _askew(levers), config)
    return agent


def steps_factor(agent: Agent, config: RobotConfig) -> float:
    """The factor by which this robot's training budget exceeds the task's."""
    return config.steps_factor or (config.biped_steps_factor if is_biped(agent.feet) else 1)


def add_motors(
    agent: Agent, model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int], config: RobotConfig
) -> list[str]:
    """Add the motors in these bodies to the agent's action. Returns their joints' names."""
    found = {model.actuator(m.actuator).name: m for m in motors.find_motors(model, data)}
    known = len(agent.joints)
    for name, motor in found.items():
        if model.jnt_bodyid[motor.joint] in bodies and name not in agent.actuators:
            agent.joints.append(model.joint(motor.joint).name)
            agent.actuators.append(name)
            agent.action_scale.append(_action_scale(model, motor, config, ARM_SCALE, None))
    if agent.feet:
        driven = [found[name] for name in agent.actuators]
        agent.mirror = symmetry.mirror_motors(model, data, model.body(agent.base).id, driven)
    return agent.joints[known:]


def _action_scale(
    model: mujoco.MjModel, motor: Motor, config: RobotConfig, usual: float, given: float | None
) -> float:
    """The ctrl per unit of action. `usual` and the user's `given` are in rad or m at the joint."""
    if config.control != "position" or not motors.is_servo(model, motor.actuator):
        return 1 if given is None else given
    low, high = geometry.limits(model, [motor.joint])
    scale = round(min(usual, (high - low).item() / 2), 3) if given is None else given
    return float(f"{scale * abs(motor.ratio or 1):.6g}")


def _levers(
    model: mujoco.MjModel, data: mujoco.MjData, feet: list[int], joints: list[int]
) -> np.ndarray:
    """(joints, feet, 3): each sole's displacement per joint angle in m/rad, with loops closed."""
    spots = [anatomy.sole_spheres(model, data, foot)[:, :3].mean(axis=0) for foot in feet]

    def places(qpos: np.ndarray) -> np.ndarray:
        posed = geometry.posed(model, qpos)
        return posed.xpos[feet] + np.einsum("fij,fj->fi", posed.xmat[feet].reshape(-1, 3, 3), spots)

    moves = linkage.followers(model, data.qpos, joints)
    moves[np.arange(len(joints)), model.jnt_qposadr[joints]] = 1
    start = places(data.qpos)
    shifts = [places(data.qpos + 1e-3 * move) - start for move in moves]
    return 1e3 * np.reshape(shifts, (len(joints), len(feet), 3))


def _askew(levers: np.ndarray) -> bool:
    """Whether most feet cannot be moved straight along x."""
    ahead = np.array([1.0, 0, 0])
    misses = [
        ahead - np.linalg.pinv(foot, rcond=0.01) @ foot @ ahead for foot in levers.swapaxes(0, 1)
    ]
    return bool(np.median(np.linalg.norm(misses, axis=1)) > ASKEW)


def _leg_scale(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, foot: int, levers: np.ndarray
) -> float:
    """The legs' action scale in rad: `LEG_SCALE`, or more if that moves the feet too little."""
    bottom = geometry.bottom(model, data, anatomy.sole_geoms(model, data, foot))
    longest = np.linalg.norm(levers, axis=2).max(initial=0)
    stride = LEG_SCALE * longest / max(data.xpos[base, 2] - bottom, 1e-3)
    if not stride or stride >= STRIDE[0]:
        return LEG_SCALE
    return round(float(min(LEG_SCALE * STRIDE[1] / stride, ARM_SCALE)), 2)


def _driven(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    limbs: list[int] | None,
    prefix: str,
    config: RobotConfig,
) -> list[Motor]:
    """The motors that the policy moves: those of `robot.joints`, or else those of the limbs."""
    found = [(model.joint(m.joint).name, m) for m in motors.find_motors(model, data)]
    found = [(name, motor) for name, motor in found if name.startswith(prefix)]
    if config.joints:
        patterns, known = [prefix + name for name in config.joints], [name for name, _ in found]
        names = matching(patterns, known, "robot.joints")
        return [motor for wanted in names for name, motor in found if name == wanted]
    if driven := [motor for _, motor in found if limbs is None or motor.joint in limbs]:
        return driven
    raise UserError(
        f"No joint{f' named {prefix}*' if prefix else ''} that the task needs has an actuator. "
        "Add one to the file, or name others in robot.joints."
    )


def _describe_legs(
    agent: Agent,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    feet: list[str],
    askew: bool,
    config: RobotConfig,
) -> None:
    """Fill in the agent's feet, standing height and gait parameters."""
    base, bodies = model.body(agent.base).id, [model.body(name).id for name in feet]
    soles = [anatomy.sole_geoms(model, data, body) for body in bodies]
    places = [anatomy.sole_outline(model, data, body)[:, :3].mean(axis=0) for body in bodies]
    offsets = gaits.gait_offsets(config.gait, feet, geometry.to_local(data, base, np.array(places)))
    mirrors = symmetry.mirror_points(geometry.to_local(data, base, data.xpos[bodies]))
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
    if agent.height <= 0:
        raise UserError(
            f"The feet do not reach below the base '{agent.base}'. Set robot.up, robot.feet or "
            "robot.default_pose."
        )
    agent.slip_scale = config.slip_scale or len(feet) / 2 * (ASKEW_SLIP if askew else 1)
    size = agent.height / 0.28  # relative to Go1, whose feet rise by 7 cm
    at_1m = config.biped_gait_period_1m if is_biped(feet) else config.gait_period_1m
    period = at_1m * agent.height ** (1 / 3) * (ASKEW_PERIOD if askew else 1)
    period *= ROCKING_PERIOD if config.gait in ("pace", "bound") and not is_biped(feet) else 1
    agent.gait_period = config.gait_period or round(period, 2)
    swing = 0.07 * min(size, size**0.15) * (ASKEW_SWING if askew else 1)
    agent.swing_height = config.swing_height or round(swing, 3)
