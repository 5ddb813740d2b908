"""A value that the user states outranks what earlier layers of the config say about its key.

Besides a plain value, which merging replaces, they can hold a schedule for the key, a recipe's case
that would change it, or a value that was inferred from the robot as it was then.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rlpipe.config.changes import ROBOT, under
from rlpipe.config.sections.schedules import by_dotted_key
from rlpipe.config.validate import flatten, set_key


class Stated(NamedTuple):
    """The dotted keys of one YAML file, or of all that was typed."""

    keys: Collection[str]
    by_user: bool


def settle(values: dict[str, Any], layers: Sequence[Stated]) -> None:
    """Take out of the merged values what later `layers` outrank."""
    if isinstance(values.get("schedules"), dict):
        values["schedules"] = {
            key: schedule
            for key, schedule in by_dotted_key(values["schedules"]).items()
            if not _touches(_later(layers, f"schedules.{key}"), key)
        }
    cases = values["recipe"].get("cases") if isinstance(values.get("recipe"), dict) else None
    if isinstance(cases, dict):
        for name in [name for name, case in cases.items() if isinstance(case, dict)]:
            cases[name] = _unless_stated(cases[name], f"recipe.cases.{name}.", layers)
    if (inferred := values.get("inferred")) and isinstance(inferred, list):
        later = _later(layers, "inferred", users_only=False)
        if any(under(key, ROBOT) for key in later):
            for key in set(inferred) & {f"robot.{name}" for name in values["robot"]}:
                if not _touches(later, key):
                    set_key(values, key, open_value(key))
            values["inferred"] = []


def open_value(key: str) -> Any:
    """The value that leaves a key of the robot to be inferred."""
    return {} if key == "robot.default_pose" else None


def _unless_stated(case: dict[str, Any], prefix: str, layers: Sequence[Stated]) -> dict[str, Any]:
    """A recipe's case by dotted keys, without those that the user has stated since."""
    schedules = by_dotted_key(case.get("schedules"))
    changes = flatten({key: value for key, value in case.items() if key != "schedules"})
    kept = {k: v for k, v in changes.items() if not _touches(_later(layers, prefix + k), k)}
    scheduled = {
        key: schedule
        for key, schedule in schedules.items()
        for later in [_later(layers, f"{prefix}schedules.{key}")]
        if not (_touches(later, key) or _touches(later, f"schedules.{key}"))
    }
    return kept | ({"schedules": scheduled} if scheduled else {})


def _later(layers: Sequence[Stated], key: str, users_only: bool = True) -> list[str]:
    """The keys of the layers after the last one that states `key`."""
    last = max((i for i, layer in enumerate(layers) if _touches(layer.keys, key)), default=-1)
    after = [layer for layer in layers[last + 1 :] if layer.by_user or not users_only]
    return [name for layer in after for name in layer.keys]


def _touches(keys: Collection[str], key: str) -> bool:
    """Whether one of the keys is `key`, a part of it, or a section that holds it."""
    return under(key, keys) or any(name.startswith(f"{key}.") for name in keys)
