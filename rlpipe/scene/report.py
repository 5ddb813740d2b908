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
        values["path"] = _absolute(config.path)
    values["packages"] = {package: _absolute(path) for package, path in config.packages.items()}
    return {key: value for key, value in (values | inferred).items() if value not in (None, {}, [])}


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def robot_name(config: RobotConfig) -> str:
    """A robot's name for files and folders."""
    return re.sub(r"\W", "_", Path(config.path).stem) if config.path else config.name


def write_robot_file(values: dict[str, Any], place: Path, name: str, note: str = "") -> Path:
    """Write `robot/NAME.yaml` in `place`, with `note` as a comment. Returns the file's path.

    A file with other contents may hold a user's edits, so it is kept, and the new one is called
    NAME_new, NAME_new2, and so on.
    """
    file, number = place / "robot" / f"{name}.yaml", 1
    file.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"# {line}\n" for line in textwrap.wrap(note, 120))
    text += yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
    while file.exists() and file.read_bytes() != text.encode():
        file = file.with_stem(f"{name}_new{number if number > 1 else ''}")
        number += 1
    file.write_text(text, encoding="utf-8")
    return file
