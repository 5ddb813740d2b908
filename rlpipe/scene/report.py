"""What `rlpipe check` reports of a scene's robot: a summary, and a config file to edit."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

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


def robot_name(config: RobotConfig) -> str:
    """A robot's name for files and folders."""
    return re.sub(r"\W", "_", Path(config.path).stem) if config.path else config.name


def write_robot_file(values: dict[str, Any], place: Path, name: str, note: str = "") -> Path:
    """Write `robot/NAME.yaml` in `place`, under another name if that may hold a user's edits."""
    file = place / "robot" / f"{name}.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"# {line}\n" for line in textwrap.wrap(note, 120))
    text += yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
    if file.exists() and file.read_bytes() != text.encode():
        file = file.with_stem(f"{name}_new")
    file.write_text(text, encoding="utf-8")
    return file
