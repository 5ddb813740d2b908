"""What was inferred about a robot, in words and as values for the keys of `robot`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.infer import anatomy, motors
from rlpipe.robots.robot import Robot

GAIT = ("height", "gait_period", "swing_height", "slip_scale")


def describe_anatomy(robot: Robot) -> Iterator[str]:
    """The lines of `rlpipe check` on the robot's mass, joints, feet and end effector."""
    model, info = robot.model, robot.info
    own = np.isin(model.body_rootid, model.body_rootid[robot.base])
    mass, dofs = model.body_mass[own].sum(), model.body_dofnum[own].sum()
    yield f"Robot: {mass:.1f} kg, {dofs} DoF, base '{info.base}'"
    yield f"The policy moves {len(info.joints)} joints: {', '.join(info.joints)}"
    direct = np.isin(model.actuator_trntype[robot.actuator_ids], motors.DIRECT)
    pairs = zip(info.joints, info.actuators, direct, strict=True)
    if pulled := [f"{actuator} ({joint})" for joint, actuator, plain in pairs if not plain]:
        yield f"Driven through tendons or other transmissions: {', '.join(pulled)}"
    if info.wheels:
        yield f"Velocity-controlled wheels: {', '.join(info.wheels)}"
    tied = anatomy.limb_joints(model, robot.foot_ids.tolist()) or []
    if passive := [model.joint(joint).name for joint in tied if joint not in robot.joint_ids]:
        yield f"Other joints of the legs: {', '.join(passive)}"
    if info.axes:
        yield f"In the file's base frame, {info.axes['found']}"
    if info.feet:
        yield f"Feet: {', '.join(foot.body for foot in info.feet)}"
        gait = "it rolls" if info.wheels else f"gait period {info.gait_period} s"
        yield f"Stands {info.height} m tall; {gait}"
        axes = geometry.at_home(model).xaxis[robot.joint_ids]
        if (np.abs(axes[:, 1]) > 0.99).all():
            yield "No joint moves a foot sideways, so it will not follow commands of vy"
    if info.hand:
        data, hand = geometry.at_home(model), model.body(info.hand).id
        frames = [(model.body(b).name, data.xpos[b]) for b in geometry.subtree(model, hand)[1:]]
        frames += [(model.site(site).name, data.site_xpos[site]) for site in range(model.nsite)]
        point = geometry.to_world(data, hand, np.array(info.tip))
        at = "".join([f", at '{n}'" for n, pos in frames if np.allclose(pos, point, atol=1e-4)][:1])
        yield f"End effector: {(np.round(info.tip, 3) + 0).tolist()} in the body '{info.hand}'{at}"


def inferred_values(robot: Robot, config: RobotConfig, entities: Iterable[str]) -> dict[str, Any]:
    """The inferred values for the keys of `robot`. The joints of `entities` are left out."""
    model, info = robot.model, robot.info
    added = [j for name in entities for j in geometry.scalar_joints(model, model.body(name).id)]
    foreign = {model.joint(joint).name for joint in added}
    home = model.key("home").qpos
    pose = {
        model.joint(joint).name: round(float(home[model.jnt_qposadr[joint]]), 4)
        for joint in geometry.scalar_joints(model)
        if model.joint(joint).name not in foreign
    }
    values: dict[str, Any] = {"base": info.base, "default_pose": pose}
    found = {m.actuator: m for m in motors.find_motors(model, geometry.at_home(model))}
    if not config.agents:
        levers = [abs(found[actuator].ratio or 1) for actuator in robot.actuator_ids]
        scales = dict(
            zip(info.joints, np.divide(info.action_scale, levers).round(5).tolist(), strict=True)
        )
        scales = {joint: scale for joint, scale in scales.items() if joint not in foreign}
        values |= {"joints": list(scales), "action_scale": _shortest(scales)}
    if config.control == "position" and config.kp != "model":
        own = [m for a, m in found.items() if m.ratio is None or a in robot.actuator_ids]
        own = [motor for motor in own if model.joint(motor.joint).name not in foreign]
        kps, kds = {}, {}
        for joint, actuator, ratio in own:
            name, (kp, kd) = model.joint(joint).name, motors.servo_gains(model, actuator)
            if kp:
                kps[name] = float(f"{kp * (ratio or 1) ** 2:.5g}")
            if kd or not ratio:
                kds[name] = float(f"{kd * (ratio or 1) ** 2:.5g}")
        values |= {"kp": _shortest(kps), "kd": _shortest(kds)}
    values |= {key: info.axes.get(key) for key in ("up", "forward")}
    if info.feet:
        values["feet"] = [foot.body for foot in info.feet]
        values |= {key: float(getattr(info, key)) for key in GAIT}
    values["cone"] = config.cone or ("pyramidal", "elliptic")[model.opt.cone]
    if (
        not config.line_search_iterations
        and model.opt.ls_iterations != config.solver_limits["usual"][1]
    ):
        values["line_search_iterations"] = model.opt.ls_iterations
    if not info.feet:  # a carried arm's tool is that of its entity
        values["end_effector"] = config.end_effector or info.hand
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def _shortest(values: dict[str, float]) -> float | dict[str, float]:
    """One number if all the values are equal, and otherwise the mapping."""
    distinct = set(values.values())
    return distinct.pop() if len(distinct) == 1 else values
