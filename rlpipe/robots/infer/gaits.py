"""Each foot's phase in a gait, from where the feet stand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.names import by_name

# In periods: how far the left feet lead the right, and how far a pair leads the pair before it.
GAITS = {"trot": (0.5, 0.5), "pace": (0.5, 0.0), "bound": (0.0, 0.5), "walk": (0.5, 0.25)}


def sides_and_ranks(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each foot's side (1 left, 0 right) and its rank from the front on that side, from 0.

    `places` (feet, 2 or 3) has the feet's positions in the base frame.
    """
    left = places[:, 1] > places[:, 1].mean()
    ahead = [np.sum((left == left[i]) & (places[:, 0] > x)) for i, x in enumerate(places[:, 0])]
    return left.astype(np.float32), np.array(ahead, np.float32)


def gait_offsets(
    gait: str | Sequence[float] | Mapping[str, float], feet: list[str], places: np.ndarray
) -> list[float]:
    """Each foot's phase as a share of the gait period, for the value of `robot.gait`.

    In a trot neighbours alternate, which is also a biped's walk and a hexapod's tripod gait.
    """
    if isinstance(gait, str):
        (across, along), (left, rank) = GAITS[gait], sides_and_ranks(places)
        return ((across * left + along * rank) % 1).tolist()
    named = by_name(dict(gait), feet, "robot.gait") if isinstance(gait, Mapping) else None
    phases: list[Any] = (
        list(gait) if named is None else [named[foot] for foot in feet if foot in named]
    )
    if len(phases) != len(feet):
        raise UserError(
            f"robot.gait has {len(phases)} phases. Give one for each of {', '.join(feet)}."
        )
    return [float(phase) % 1 for phase in phases]
