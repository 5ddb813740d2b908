"""Migrating velocity commands, whose stored shares were not the shares actually sampled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

VELOCITY_COMMANDS = ("rlpipe.tasks.walking.velocity_command", "rlpipe.tasks.walking.HeadingCommand")
SHARES = ("standing", "corners", "swerves", "stops", "reversals")
# How long each command of an episode lasts, in `every_s`. Staggering cuts the first and the last.
SPANS = (0.5, 1, 1, 1, 1, 1, 1, 1, 0.5)


def convert_shares(commands: dict[str, Any], curriculum: dict[str, Any]) -> None:
    """Rewrite the shares in a stored task's commands, and in the curricula that ramp them."""
    ramps = [ramp for ramp in curriculum.values() if isinstance(ramp, dict)]
    for name, params in commands.items():
        if isinstance(params, dict) and params.get("_target_") in VELOCITY_COMMANDS:
            commands[name] = drawn_shares(params)
            for ramp in ramps:
                if (share := str(ramp.get("key")).removeprefix(f"task.commands.{name}.")) in SHARES:
                    for end in ("start", "end"):
                        ramp[end] = drawn_shares(params | {share: ramp[end]})[share] or 0
                    commands[name][share] = commands[name][share] or 0  # None cannot be ramped


def drawn_shares(params: Mapping[str, Any]) -> dict[str, Any]:
    """A stored command's parameters, with the shares that it sampled over 8 intervals.

    In earlier formats, `swerves` and `stops` came on top of `corners` and `standing`.
    """
    standing, corners, swerves, stops, reversals = (params.get(name) or 0 for name in SHARES)
    if not (swerves or stops):
        return {**params, **{name: None for name in SHARES[2:] if name in params}}
    corners, stops = min(corners, 1 - standing), min(stops, 1 - swerves)
    free = 1 - swerves - stops  # the share of the corners that were followed by an ordinary draw
    to_corner, to_zero = swerves + free * corners * 7 / 8, stops + free * standing
    shares = [(standing, corners)]
    for _ in SPANS[1:]:
        corner = shares[-1][1]
        rest = 1 - corner
        shares.append((corner * to_zero + rest * standing, corner * to_corner + rest * corners))
    opposite = swerves * reversals / to_corner if to_corner else 0
    drawn = *np.average(shares, 0, SPANS), to_corner, to_zero, opposite + (1 - opposite) / 7
    return {**params, **{n: round(float(x), 2) for n, x in zip(SHARES, drawn, strict=True)}}
