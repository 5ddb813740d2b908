"""What a command that names only a run takes over from that run's config."""

import re
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated

# Sections that hold for one start only. Debug profiles change the watchdog.
ONE_START = ("debug", "accept_changes", "watchdog", "device")
LABELS = ("name", "notes", "tags")
# Merging a choice over a config adds keys but takes none away. These are what it must undo.
UNDONE_BY: dict[str, dict[str, tuple[str, ...]]] = {
    "realism=none": {"events": ("gains", "strength", "torque_speed")},
    # The height scan stays, since the policy has inputs for it.
    "terrain=flat": {
        "events": ("terrain",),
        "terminations": ("off_map",),
        "metrics": ("terrain_level",),
    },
}


def inherit(frozen: Config, overrides: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The values to start from, and the overrides that are still to be applied to them."""
    values = {key: value for key, value in frozen.to_dict().items() if key not in ONE_START}
    del values["xla"]["clear_cache"]
    if frozen.launcher.kind == "slurm" and "launcher=slurm" in overrides:
        overrides = [line for line in overrides if line != "launcher=slurm"]
    else:
        del values["launcher"]

    task = values["task"]
    for choice in set(overrides) & set(UNDONE_BY):
        for group, names in UNDONE_BY[choice].items():
            task[group] = {name: term for name, term in task[group].items() if name not in names}
    if "realism=none" in overrides:
        task["actuation"] = {"latency": [0, 0], "drop_share": 0, "encoder_bias": 0}
        for term in task["observations"]["actor"].values():
            term["delay"] = [0, 0]
    return _literal(values), overrides


def for_repeat(original: Config) -> Config:
    """What a new run takes over from a run that it repeats."""
    return updated(original, {"exp_dir": None, "name": None, "notes": None, "tags": []})


def for_child(parent: Config) -> Config:
    """What a new run takes over from the run that its `init_from` names."""
    changes: dict[str, Any] = {"init_from": None, "checkpoint.load": "latest"}
    if parent.debug.num_envs:  # these sizes were a trial run's
        changes |= {"num_envs": None, "total_steps": None}
    return updated(for_repeat(parent), changes)


def labels_of(config: Config) -> dict[str, Any]:
    """A run's name, notes and tags."""
    return {key: getattr(config, key) for key in LABELS}


def _literal(value: Any) -> Any:
    """A frozen config is resolved, so a `${` in it is text and no interpolation."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
