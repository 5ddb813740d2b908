"""Checkpoints of released formats, as this release names their arrays and notes."""

import re
from typing import Any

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
    if version > 1 or "interface" not in notes:
        return notes
    old = notes["interface"]
    groups = {group: old[group] for group in ("actor", "critic")}
    return notes | {"interface": {"groups": groups, "actions": old["joints"]}}
