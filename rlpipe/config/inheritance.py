"""What a command that names only a run takes over from that run's config."""

from typing import Any

from rlpipe.config.schema import Config

# Sections that hold for one start only. Debug profiles change the watchdog.
ONE_START = ("debug", "accept_changes", "watchdog", "device")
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
    return values, overrides
