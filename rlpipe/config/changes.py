"""Which parts of a config decide what is learnt, and how two configs differ in them."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten

# Keys that may change from one start of a run to the next.
FREE = (
    *("exp_dir", "device", "accept_changes", "agent", "incident", "sizes", "checkpoint", "eval"),
    *("play", "ui", "watchdog", "guards", "xla", "debug", "render", "tracking", "launcher"),
    *("physics.threads", "physics.contacts_per_world", "physics.constraints_per_world"),
    *("task.markers", "name", "notes", "tags"),
)
# Keys that the run's copy of the model is built from.
ROBOT = ("robot", "task.body", "task.control_dt")
MODEL = (*ROBOT, "terrain")


def under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def training_values(config: Config) -> dict[str, Any]:
    values = flatten(config.to_dict())
    return {key: value for key, value in values.items() if not under(key, FREE)}


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Old and new value of each training key that differs."""
    before, after = training_values(old), training_values(new)
    found = {
        key: (before.get(key), after.get(key))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    }
    for group in ("actor", "critic"):  # the order of these terms is the order of the inputs
        names = [list(getattr(config.task.observations, group)) for config in (old, new)]
        if names[0] != names[1] and set(names[0]) == set(names[1]):
            found[f"task.observations.{group}"] = (names[0], names[1])
    return found


def fingerprint(values: dict[str, Any]) -> str:
    """A short name for a set of values, however they were ordered or spelt."""
    numbers_alike = json.loads(json.dumps(values), parse_int=float)
    return hashlib.sha256(json.dumps(numbers_alike, sort_keys=True).encode()).hexdigest()[:10]


def varying(rows: list[dict[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all rows."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]


def labels(rows: list[dict[str, Any]]) -> list[str]:
    """A name for each row, made of what differs between them."""
    keys = varying(rows)
    for name in ("task.name", "robot.name", "terrain.kind", "network.actor._target_"):
        if name in keys:  # a group's choice stands for all that it brings along
            keys = [key for key in keys if key == name or not under(key, [name.split(".")[0]])]
    return [" ".join(f"{key}={row.get(key)}" for key in keys[:6]) for row in rows]
