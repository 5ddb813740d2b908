"""The velocity commands of stored runs, from before their shares were those that are drawn."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlpipe.config.terms import Task

TARGETS = ("rlpipe.tasks.walking.velocity_command", "rlpipe.tasks.walking.HeadingCommand")
SHARES = ("standing", "corners", "swerves", "stops", "reversals")
# How long each command of an episode lasts, in `every_s`. Staggering cuts the first and the last.
SPANS = (0.5, 1, 1, 1, 1, 1, 1, 1, 0.5)


def with_drawn_shares(task: Mapping[str, Any]) -> dict[str, Any]:
    """A stored task's plain values, with the shares of its commands and curricula converted."""
    commands, curriculum = dict(task["commands"]), dict(task["curriculum"])
    for name, params in task["commands"].items():
        if params and params["_target_"] in TARGETS:
            commands[name] = drawn_shares(params)
            for ramp_name, ramp in task["curriculum"].items():
                share = ramp["key"].removeprefix(f"task.commands.{name}.") if ramp else None
                if share in SHARES:
                    ends = {e: drawn_shares(params | {share: ramp[e]}) for e in ("start", "end")}
                    curriculum[ramp_name] = ramp | {e: ends[e][share] or 0 for e in ends}
                    commands[name][share] = commands[name][share] or 0  # None cannot be ramped
    return {**task, "commands": commands, "curriculum": curriculum}


def drawn_shares(params: Mapping[str, Any]) -> dict[str, Any]:
    """A stored command's parameters, with the shares that it drew in an episode of 8 intervals.

    A stored `swerves` or `stops` came on top of `corners` and `standing`.
    """
    standing, corners, swerves, stops, reversals = (params.get(name) or 0 for name in SHARES)
    if not (swerves or stops):
        return {**params, **{name: None for name in SHARES[2:] if name in params}}
    corners, stops = min(corners, 1 - standing), min(stops, 1 - swerves)
    free = 1 - swerves - stops  # the share of the corners after which it drew as at the start
    to_corner, to_zero = swerves + free * corners * 7 / 8, stops + free * standing
    shares = [(standing, corners)]
    for _ in SPANS[1:]:
        corner = shares[-1][1]
        rest = 1 - corner
        shares.append((corner * to_zero + rest * standing, corner * to_corner + rest * corners))
    opposite = swerves * reversals / to_corner if to_corner else 0
    drawn = *np.average(shares, 0, SPANS), to_corner, to_zero, opposite + (1 - opposite) / 7
    return {**params, **{n: round(float(x), 2) for n, x in zip(SHARES, drawn, strict=True)}}


def with_corners(arrays: dict[str, np.ndarray], task: Task) -> dict[str, np.ndarray]:
    """A checkpoint's arrays, with the corner that each velocity command is at, if they lack it."""
    added = {}
    for key, held in arrays.items():
        found = re.fullmatch(r"(.*\.agents\.\d+)\.commands\.(\w+)", key)
        term = found and task.commands.get(found[2])
        if found and term and term.target in TARGETS and held.shape[1:] == (3,):
            memory = f"{found[1]}.command_memory.{found[2]}"
            drawn = arrays.get(f"{memory}.velocity", held)
            low, high = np.array([term.params[axis] for axis in ("vx", "vy", "yaw")], np.float32).T
            at_corner = ((drawn == low) | (drawn == high)).all(axis=1) & drawn.any(axis=1)
            added[f"{memory}.corner"] = np.where(at_corner, 1 + (drawn == high) @ [1, 2, 4], -1)
    return added | arrays
