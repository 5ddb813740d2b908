"""Checkpoints and studies of earlier formats, as they would be written today."""

import re
from typing import Any

from rlpipe.config.changes import FREE, under
from rlpipe.config.migrate import UNMARKED, migrate_config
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


def migrate_arrays(arrays: dict[str, Any], version: int) -> dict[str, Any]:
    """The arrays of a checkpoint of that format, under today's names."""
    if version > 1:
        return arrays
    arrays = {name: array for name, array in arrays.items() if name != DROPPED}
    for old, new in RENAMED:
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays


def migrate_notes(notes: dict[str, Any], version: int) -> dict[str, Any]:
    """The notes of a checkpoint of that format, as they are written today."""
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
