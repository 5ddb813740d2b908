"""What `rlpipe check` reports of a scene's robot: a summary, and a config file to edit."""

from pathlib import Path
from typing import Any

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots.report import describe_anatomy
from rlpipe.scene.objects.tabletop import describe_tool
from rlpipe.scene.scene import Scene


def describe_robot(scene: Scene) -> str:
    """A summary of what was inferred about the scene's first robot, in a few lines."""
    robot = scene.robots[0]
    return "\n  ".join([*describe_anatomy(robot), *describe_tool(robot.info)])


def inferred_config(config: RobotConfig, inferred: dict[str, Any], name: str) -> dict[str, Any]:
    """The contents of a file for conf/robot/, with every inferred value written out."""
    values = {"defaults": ["custom", "_self_"]} | config.model_dump(mode="json") | {"name": name}
    if config.path:
        values["path"] = str(Path(config.path).expanduser().resolve())
    return {key: value for key, value in (values | inferred).items() if value not in (None, {}, [])}
