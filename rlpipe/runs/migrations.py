"""Converting checkpoints and studies of earlier formats to the current one."""

import re
from typing import Any

import numpy as np

from rlpipe.config.changes import FREE, under
from rlpipe.config.migrate import UNMARKED, migrate_config
from rlpipe.config.migrate.commands import VELOCITY_COMMANDS
from rlpipe.config.validate import flatten, nest

# From format 1 to 2, in this order.
RENAMED = (
    (r"^experience\.actors\.worlds\.rival_carry", "experience.env.worlds.extra.carry"),
    (r"^experience\.actors\.worlds\.", "experience.env.worlds."),
    (r"^experience\.actors\.", "experience."),
    (r"^experience\.levels\.", "experience.env.shared.levels."),
    (r"^experience\.league\.", "experience.env.shared.extra."),
    (r"^(experience\.env\.worlds\.state)\.lasting\.", r"\1.persistent."),
    (r"^(experience\.env\.worlds\.state\.agents\.\d+\.frames)\.", r"\1.actor."),
)
DROPPED = "experience.actors.worlds.rival_action"  # it was always zero between two steps


def migrate_arrays(arrays: dict[str, Any], version: int, notes: dict[str, Any]) -> dict[str, Any]:
    """Convert the arrays of a checkpoint of format `version` to the current format."""
    if version < 2:
        arrays = {name: array for name, array in arrays.items() if name != DROPPED}
        for old, new in RENAMED:
            arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    if version < 3:
        arrays = arrays | _corners(arrays, notes["config"]["task"]["commands"]) | _terrain(arrays)
    return arrays


def _terrain(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    """The terrain curriculum's new arrays: no kind of tile drawn yet, and no distance covered."""
    added = {}
    for key, origin in arrays.items():
        if key.endswith(".state.persistent.origin"):
            added[key.replace(".origin", ".kind")] = np.full(len(origin), -1, np.int32)
            added[key.replace(".origin", ".way")] = np.zeros_like(origin)
    return added


def _corners(arrays: dict[str, Any], commands: dict[str, Any]) -> dict[str, np.ndarray]:
    """For each velocity command, the index of the corner of its ranges that it is at, or -1."""
    memories = {}
    for key, held in arrays.items():
        found = re.fullmatch(r"(.*\.agents\.\d+)\.commands\.(\w+)", key)
        if found and (term := commands[found[2]])["_target_"] in VELOCITY_COMMANDS:
            memory = f"{found[1]}.command_memory.{found[2]}"
            drawn = arrays.get(f"{memory}.velocity", held)
            low, high = np.array([term[axis] for axis in ("vx", "vy", "yaw")], np.float32).T
            at_corner = ((drawn == low) | (drawn == high)).all(axis=1) & drawn.any(axis=1)
            memories[f"{memory}.corner"] = np.where(at_corner, 1 + (drawn == high) @ [1, 2, 4], -1)
    return memories


def migrate_notes(notes: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert the notes of a checkpoint of format `version` to the current format."""
    if isinstance(notes.get("config"), dict):
        notes = notes | {"config": migrate_config(notes["config"])}
    if version > 1 or "interface" not in notes:
        return notes
    old = notes["interface"]
    groups = {group: old[group] for group in ("actor", "critic")}
    return notes | {"interface": {"groups": groups, "actions": old["joints"]}}


def migrate_study(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a study.json, with its training values and `search` in the current format.

    Format 1 left out the values that equalled those of `migrate_config`.
    """
    stored = {"format": record.get("config_format", UNMARKED), "search": record["search"]}
    config = migrate_config(nest(record["values"]) | stored)
    values = {
        k: v for k, v in flatten(config).items() if k in record["values"] or not under(k, FREE)
    }
    current = {"config_format": config["format"], "search": config["search"], "values": values}
    return {"first_format": 2} | record | current  # studies came with that format of runs
