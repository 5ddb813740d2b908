"""Giving a value that the user states precedence over what earlier layers say about its key.

Merging replaces a plain value. But an earlier layer may also hold a schedule for the key, a
recipe's case that changes it, or a value that was inferred from the previous robot. Those are
removed here.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rlpipe.config.changes import ROBOT, under
from rlpipe.config.sections.schedules import by_dotted_key
from rlpipe.config.validate import flatten, set_key

MOTORS_EVENT = "rlpipe.env.events.randomize_motors"


class Stated(NamedTuple):
    """The dotted keys that one layer sets: a YAML file, or the command line."""

    keys: Collection[str]
    by_user: bool


def apply_precedence(values: dict[str, Any], layers: Sequence[Stated]) -> None:
    """Remove from `values` the schedules, cases and inferred values that later layers override."""
    if isinstance(values.get("schedules"), dict):
        values["schedules"] = {
            key: schedule
            for key, schedule in by_dotted_key(values["schedules"]).items()
            if not _overlaps(_keys_after(layers, f"schedules.{key}"), key)
        }
    cases = values["recipe"].get("cases") if isinstance(values.get("recipe"), dict) else None
    if isinstance(cases, dict):
        for name in [name for name, case in cases.items() if isinstance(case, dict)]:
            cases[name] = _unless_stated(cases[name], f"recipe.cases.{name}.", layers)
    if (inferred := values.get("inferred")) and isinstance(inferred, list):
        later = _keys_after(layers, "inferred", users_only=False)
        if any(under(key, ROBOT) for key in later):
            for key in set(inferred) & {f"robot.{name}" for name in values["robot"]}:
                if not _overlaps(later, key):
                    set_key(values, key, open_value(key))
            values["inferred"] = []
    _copy_motor_settings_to_task(values, layers)


def _copy_motor_settings_to_task(values: dict[str, Any], layers: Sequence[Stated]) -> None:
    """Copy `robot.latency` and `.randomization` into the task, unless the user set its keys."""
    robot, task = values.get("robot"), values.get("task")
    if not (isinstance(robot, dict) and isinstance(task, dict)) or task.get("make"):
        return  # the schema reports a section of another type
    ranges = robot.get("randomization")
    event = {"_target_": MOTORS_EVENT, "mode": "reset", "ranges": ranges}
    for source, key, value in (
        ("robot.latency", "task.actuation.latency", robot.get("latency")),
        ("robot.randomization", "task.events.motors", ranges and event),
    ):
        last = max((i for i, it in enumerate(layers) if _overlaps(it.keys, source)), default=0)
        if value and not any(it.by_user and _overlaps(it.keys, key) for it in layers[last:]):
            set_key(values, key, value)


def open_value(key: str) -> Any:
    """The value that leaves a key of the robot to be inferred."""
    return {} if key == "robot.default_pose" else None


def _unless_stated(case: dict[str, Any], prefix: str, layers: Sequence[Stated]) -> dict[str, Any]:
    """A recipe's case by dotted keys, without the keys that a later layer of the user's sets."""
    schedules = by_dotted_key(case.get("schedules"))
    changes = flatten({key: value for key, value in case.items() if key != "schedules"})
    kept = {k: v for k, v in changes.items() if not _overlaps(_keys_after(layers, prefix + k), k)}
    scheduled = {
        key: schedule
        for key, schedule in schedules.items()
        for later in [_keys_after(layers, f"{prefix}schedules.{key}")]
        if not (_overlaps(later, key) or _overlaps(later, f"schedules.{key}"))
    }
    return kept | ({"schedules": scheduled} if scheduled else {})


def _keys_after(layers: Sequence[Stated], key: str, users_only: bool = True) -> list[str]:
    """The keys of the layers after the last one that states `key`."""
    last = max((i for i, layer in enumerate(layers) if _overlaps(layer.keys, key)), default=-1)
    after = [layer for layer in layers[last + 1 :] if layer.by_user or not users_only]
    return [name for layer in after for name in layer.keys]


def _overlaps(keys: Collection[str], key: str) -> bool:
    """Whether one of the keys is `key`, a part of it, or a section that holds it."""
    return under(key, keys) or any(name.startswith(f"{key}.") for name in keys)
