"""The config keys that affect training, differences between configs, and labels for runs."""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten

# Keys that may change from one start of a run to the next.
FREE = (
    *("exp_dir", "device", "accept_changes", "agent", "incident", "sizes", "checkpoint", "eval"),
    *("play", "ui", "watchdog", "guards", "xla", "debug", "render", "tracking", "launcher"),
    *("physics.threads", "physics.contacts_per_world", "physics.constraints_per_world"),
    *("physics.deterministic", "physics.provisional"),
    *("task.markers", "task.scores", "name", "notes", "tags", "search", "compare", "export"),
    *("task.tests", "identify", "format", "inferred", "recipe.conditions"),
)
# Keys that the run's model is built from: without the terrain, and with it.
ROBOT = (
    *("robot", "task.body", "task.control_dt", "task.scene", "task.whole_body", "task.collisions"),
    *("task.table", "task.grasps", "task.clip", "task.clip_fps", "task.policy"),
)
MODEL = (*ROBOT, "terrain")
# Keys that identify the choice made in a config group.
CHOICES = (
    "task.name",
    "robot.name",
    "recipe.name",
    "terrain.kind",
    "network.actor._target_",
    "algorithm._target_",
)
LONGEST_VALUE = 24


def under(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted key equals one of the sections, or lies inside one."""
    return f"{key}.".startswith(_prefixes(tuple(sections)))


@functools.lru_cache(maxsize=1024)  # `under` is called for each key of each run
def _prefixes(sections: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{section}." for section in sections)


def training_values(config: Config) -> dict[str, Any]:
    """The dotted keys that affect training, with their values."""
    return {key: value for key, value in flatten(config.to_dict()).items() if not under(key, FREE)}


def chosen_values(config: Config) -> dict[str, Any]:
    """The `training_values` that were not inferred from the robot."""
    return {k: v for k, v in training_values(config).items() if not under(k, config.inferred)}


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Old and new value of each training key that differs."""
    before, after = training_values(old), training_values(new)
    for config, own, other in ((old, before, after), (new, after, before)):
        for key in config.inferred:  # a null key counts as equal to the value inferred for it
            if not any(under(name, [key]) and value is not None for name, value in other.items()):
                own |= {name: None for name in own if under(name, [key])}
    found = {
        key: (before.get(key), after.get(key))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    }
    orders = {f"task.observations.{g}": terms for g, terms in old.task.observations.groups.items()}
    now = {f"task.observations.{g}": terms for g, terms in new.task.observations.groups.items()}
    pairs = {key: (terms, now.get(key, {})) for key, terms in orders.items()}
    # The order of these terms is the order of the networks' inputs and outputs.
    for key, terms in (pairs | {"task.actions": (old.task.actions, new.task.actions)}).items():
        names = list(terms[0]), list(terms[1])
        if names[0] != names[1] and set(names[0]) == set(names[1]):
            found[key] = names
    return found


def fingerprint(values: dict[str, Any]) -> str:
    """A short hash of the values that ignores their order, and treats 1 and 1.0 alike."""
    numbers_alike = json.loads(json.dumps(values), parse_int=float)
    return hashlib.sha256(json.dumps(numbers_alike, sort_keys=True).encode()).hexdigest()[:10]


def varying(rows: list[dict[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all rows."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]


def labels(rows: list[dict[str, Any]]) -> list[str]:
    """A label for each row, made of the keys and values that differ between the rows."""
    keys = label_keys(rows)
    return [" ".join(f"{key}={row.get(key)}" for key in keys) for row in rows]


def label_keys(rows: list[dict[str, Any]]) -> list[str]:
    """Up to six keys that differ between the rows. The seed comes last."""
    keys = varying(rows)
    for name in CHOICES:
        if name in keys:  # a group's choice implies the group's other keys
            keys = [key for key in keys if key == name or not under(key, [name.split(".")[0]])]
    if len(keys) > 6:
        keys = telling_keys(rows)[:6]
    return sorted(keys, key=lambda key: key == "seed")


def telling_keys(rows: list[dict[str, Any]], first: Sequence[str] = ()) -> list[str]:
    """The keys in `first`, followed by just enough further keys to distinguish the rows.

    For a grid these are its axes, without the keys that are derived from them.
    """

    def distinct_rows(keys: list[str]) -> int:
        return len({repr([row.get(key) for key in keys]) for row in rows})

    def priority(key: str) -> tuple[bool, ...]:
        return key not in CHOICES, under(key, ("name", "notes", "tags")), key == "seed"

    keys = list(first)
    for key in sorted(varying(rows), key=priority):
        if distinct_rows([*keys, key]) > distinct_rows(keys):
            keys.append(key)
    return keys


def brief_label(row: dict[str, Any], keys: Sequence[str]) -> str:
    """A short label such as `lr=0.001 seed=0`. MLflow's run list shows about 17 characters."""
    names = [_brief_key(key) for key in keys]
    return " ".join(
        f"{name if names.count(name) == 1 else key}={_brief_value(key, row.get(key))}"
        for key, name in zip(keys, names, strict=True)
    )


def _brief_key(key: str) -> str:
    """A short name: the group of a choice, `term.parameter`, or else the key's last part."""
    parts = key.removesuffix("._target_").split(".")
    if key in CHOICES or key == "physics.engine":
        return parts[0]
    return ".".join(parts[-2:] if len(parts) > 3 else parts[-1:])


def _brief_value(key: str, value: Any) -> str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    text = text.rpartition(".")[2] if key.endswith("._target_") else text.replace(", ", ",")
    return text if len(text) <= LONGEST_VALUE else f"…{text[1 - LONGEST_VALUE :]}"  # keep the end
