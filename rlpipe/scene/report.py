"""What was inferred about a robot: in words, and as a config that the user can edit."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.schema import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.infer import anatomy, motors
from rlpipe.scene.scene import Robot, Scene

GAIT = ("height", "gait_period", "swing_height", "slip_scale")


def describe_robot(scene: Scene) -> str:
    """What `check` prints."""
    model, info = scene.model, scene.robots[0].info
    direct = np.isin(model.actuator_trntype[scene.robots[0].actuator_ids], motors.DIRECT)
    pairs = zip(info.joints, info.actuators, direct, strict=True)
    pulled = [f"{actuator} ({joint})" for joint, actuator, plain in pairs if not plain]
    tied = anatomy.limb_joints(model, [model.body(foot.body).id for foot in info.feet]) or []
    passive = [name for name in (model.joint(j).name for j in tied) if name not in info.joints]
    own = np.isin(model.body_rootid, model.body_rootid[scene.robots[0].base])
    mass, dofs = model.body_mass[own].sum(), model.body_dofnum[own].sum()
    lines = [
        f"Robot: {mass:.1f} kg, {dofs} DoF, base '{info.base}'",
        f"  The policy moves {len(info.joints)} joints: {', '.join(info.joints)}",
    ]
    kinds = {"Through tendons or the like": pulled, "Wheels, by speed": info.wheels}
    for title, names in (kinds | {"Other joints of the legs": passive}).items():
        lines += [f"  {title}: {', '.join(names)}"] * bool(names)
    if info.axes:
        lines.append(f"  In the file's base frame, {info.axes['found']}")
    if info.feet:
        lines.append(f"  Feet: {', '.join(foot.body for foot in info.feet)}")
        gait = "it rolls" if info.wheels else f"gait period {info.gait_period} s"
        lines.append(f"  Stands {info.height} m tall; {gait}")
        axes = geometry.posed(model, model.key("home").qpos).xaxis[scene.robots[0].joint_ids]
        if (np.abs(axes[:, 1]) > 0.99).all():
            lines.append("  No joint moves a foot sideways, so it will not follow commands of vy")
    if info.hand:
        lines.append(f"  End effector: {np.round(info.tip, 3).tolist()} in the body '{info.hand}'")
    if info.gripper:
        fingers = " and ".join(body for body, _ in info.gripper.pads)
        lines.append(
            f"  Gripper: the fingers {fingers} open to {100 * info.gripper.width:.1f} cm, with one "
            f"action for {', '.join(info.gripper.actuators)}"
        )
    if space := info.workspace:
        spans = (
            f"{a} {lo:g} to {hi:g}" for a, lo, hi in zip("xyz", space.low, space.high, strict=True)
        )
        lines.append(f"  Workspace, in m: {', '.join(spans)}")
    return "\n".join(lines)


def inferred_config(config: RobotConfig, inferred: dict[str, Any], name: str) -> dict[str, Any]:
    """A file for conf/robot/, with every guess spelt out."""
    values = {"defaults": ["custom", "_self_"]} | config.model_dump(mode="json") | {"name": name}
    if config.path:
        values["path"] = str(Path(config.path).expanduser().resolve())
    return {key: value for key, value in (values | inferred).items() if value not in (None, {}, [])}


def inferred_values(robot: Robot, config: RobotConfig, entities: Iterable[str]) -> dict[str, Any]:
    """The robot's values for the keys of `robot` that can be inferred, without the `entities`."""
    model, info = robot.model, robot.info
    added = [body for e in entities for body in geometry.subtree(model, model.body(e).id)]
    foreign = {model.joint(j).name for j in np.flatnonzero(np.isin(model.jnt_bodyid, added))}
    home = model.key("home").qpos
    pose = {
        model.joint(joint).name: round(float(home[model.jnt_qposadr[joint]]), 4)
        for joint in range(model.njnt)
        if geometry.is_scalar(model, joint) and model.joint(joint).name not in foreign
    }
    values: dict[str, Any] = {"base": info.base, "default_pose": pose}
    found = {m.actuator: m for m in motors.find_motors(model, geometry.posed(model, home))}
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
        for key, column in (("kp", 1), ("kd", 2)):
            gains = {
                model.joint(joint).name: float(f"{-bias * (ratio or 1) ** 2:.5g}")
                for joint, actuator, ratio in own
                if (bias := model.actuator_biasprm[actuator, column]) or (key == "kd" and not ratio)
            }
            values[key] = _shortest(gains)
    values |= {key: info.axes.get(key) for key in ("up", "forward")}
    if info.feet:
        values["feet"] = [foot.body for foot in info.feet]
        values |= {key: float(getattr(info, key)) for key in GAIT}
    values["end_effector"] = config.end_effector or info.hand
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def _shortest(values: dict[str, float]) -> float | dict[str, float]:
    distinct = set(values.values())
    return distinct.pop() if len(distinct) == 1 else values
