"""What was inferred about a robot: in words, and as a config that the user can edit."""

from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.schema import RobotConfig
from rlpipe.scene import geometry
from rlpipe.scene.infer import servos
from rlpipe.scene.scene import Scene


def describe_robot(scene: Scene) -> str:
    model, info = scene.model, scene.robots[0].info
    lines = [
        f"Robot: {model.body_mass.sum():.1f} kg, {model.nv} DoF, base '{info.base}'",
        f"  The policy moves {len(info.joints)} joints: {', '.join(info.joints)}",
    ]
    if info.feet:
        lines.append(f"  Feet: {', '.join(foot.body for foot in info.feet)}")
        lines.append(f"  Stands {info.height} m tall; gait period {info.gait_period} s")
    if info.hand:
        lines.append(f"  End effector: {np.round(info.tip, 3).tolist()} in the body '{info.hand}'")
    return "\n".join(lines)


def inferred_config(scene: Scene, config: RobotConfig, name: str) -> dict[str, Any]:
    model, info = scene.model, scene.robots[0].info
    values = {"defaults": ["custom", "_self_"]} | config.model_dump(mode="json") | {"name": name}
    if config.path:
        values["path"] = str(Path(config.path).expanduser().resolve())
    home = model.key("home").qpos
    pose = {
        model.joint(joint).name: round(float(home[model.jnt_qposadr[joint]]), 4)
        for joint in range(model.njnt)
        if geometry.is_scalar(model, joint)
    }
    values |= {"base": info.base, "default_pose": pose}
    if not config.agents:
        scales = dict(zip(info.joints, info.action_scale, strict=True))
        values |= {"joints": info.joints, "action_scale": _shortest(scales)}
    if config.control == "position" and config.kp != "model":
        drives = {model.joint(j).name: a for j, a in servos.joint_actuators(model).items()}
        for key, column in (("kp", 1), ("kd", 2)):
            gains = {
                joint: 0 - float(model.actuator_biasprm[a, column]) for joint, a in drives.items()
            }
            values[key] = _shortest(gains)
    if info.feet:
        values["feet"] = [foot.body for foot in info.feet]
        values |= {key: getattr(info, key) for key in ("height", "gait_period", "swing_height")}
    values["end_effector"] = config.end_effector or info.hand
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def _shortest(values: dict[str, float]) -> float | dict[str, float]:
    distinct = set(values.values())
    return distinct.pop() if len(distinct) == 1 else values
