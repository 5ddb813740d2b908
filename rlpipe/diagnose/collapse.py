"""Finding a sudden loss of return in the logged metrics, and the metrics that jumped first."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlpipe.runs.metrics import Row
from rlpipe.tracking.plots import panels, series

RETURN = "episode/return"
MIN_EPISODES = 24  # in a block of rows
LEVEL_BLOCKS = 5  # blocks whose median is a level of return
DROP_BLOCKS = 2  # blocks for which a drop must last
SUSPECTS = ("policy/", "obs_scale/", "reward/", "termination/", "curriculum/")


class Drop(NamedTuple):
    """A fall of the mean return from `peak` to `now`."""

    peak_step: int  # the last step at which the return was near its peak
    peak: float
    now: float


class Move(NamedTuple):
    """A metric's first jump out of its recent range."""

    step: int
    key: str
    before: float
    after: float
    surprise: float  # in units of the metric's usual change


def into_blocks(rows: Sequence[Row]) -> list[list[Row]]:
    """Group rows into blocks, counted back from the last, each with enough episodes for a mean."""
    blocks: list[list[Row]] = [[]]
    for row in reversed(rows):
        blocks[0].insert(0, row)
        if len(blocks[0]) >= 2 and sum(r["episode/count"] for r in blocks[0]) >= MIN_EPISODES:
            blocks.insert(0, [])
    return blocks[1:]


def mean_return(block: Sequence[Row]) -> float:
    """The mean return of a block's episodes."""
    counts = [row["episode/count"] for row in block]
    return float(np.average([row.get(RETURN, 0) for row in block], weights=counts))


def reward_rate(block: Sequence[Row]) -> float:
    """A block's mean reward per second."""
    return float(np.mean([row.get("reward/total", 0) for row in block]))


def expected_reward_rate(block: Sequence[Row], full_episodes: float) -> float:
    """The reward rate, times the expected share of a full episode that a world survives.

    Returns come in waves, with the worlds that were reset together. This measure does not.
    """
    early = sum(r["episode/count"] * (1 - r.get("termination/time_out", 1)) for r in block)
    hazard = max(early / (len(block) * full_episodes), 1e-6)
    return float(reward_rate(block) * -np.expm1(-hazard) / hazard)


def sustained_fall(
    values: Sequence[float], lowest: float, share: float
) -> tuple[float, float] | None:
    """The best level of the blocks' `values` and the current one, if it has fallen by `share`.

    The fall is relative to the gain since `lowest`, or to the best level if that is larger. Single
    blocks are noisy, so a level is the median of `LEVEL_BLOCKS`. The fall must last for
    `DROP_BLOCKS`, and exceed five times the usual change between two.
    """
    earlier, now = np.array(values[:-DROP_BLOCKS]), max(values[-DROP_BLOCKS:])
    levels = np.median(sliding_window_view(earlier, min(LEVEL_BLOCKS, len(earlier))), axis=1)
    held, before = levels.max(), earlier[: levels.argmax() + LEVEL_BLOCKS]
    noise = np.median(np.abs(np.diff(before))) if len(before) > 1 else 0
    learnt = max(abs(held), held - min(lowest, before.min()))
    return (float(held), now) if held - now > max(share * learnt, 5 * noise) else None


def find_drop(
    rows: Sequence[Row], lowest: float, share: float, full_episodes: float
) -> Drop | None:
    """The fall of the return that the rows end with, if `expected_reward_rate` confirms it.

    `lowest` is the run's worst return so far, from which what it has learnt is measured.
    `full_episodes` is how many episodes of full length an iteration's steps would make.
    """
    blocks = into_blocks(rows)
    if len(blocks) <= DROP_BLOCKS:
        return None
    returns = [mean_return(block) for block in blocks]
    if not (fall := sustained_fall(returns, lowest, share)):
        return None
    if not sustained_fall(
        [expected_reward_rate(block, full_episodes) for block in blocks], np.inf, share
    ):
        return None
    peak, now = fall
    last_good = blocks[np.flatnonzero(np.array(returns) >= peak - 0.1 * (peak - now))[-1]]
    # While the reward is negative, a policy that learns to last longer loses return.
    if 0.9 * reward_rate(last_good) < reward_rate(blocks[-1]) < 0:
        return None
    return Drop(int(last_good[-1]["step"]), peak, returns[-1])


def what_moved(rows: Sequence[Row], since_step: int, watched: Sequence[str]) -> list[Move]:
    """For each metric, its first jump out of its recent range. The earliest come first.

    `watched` are the prefixes of the algorithm's own metrics.
    """
    moves = []
    keys = {key for row in rows for key in row if key.startswith((*SUSPECTS, *watched))}
    for key in keys - {"reward/total"}:
        steps, values = series(rows, key)
        for index in range(3, len(values)):
            if steps[index] < since_step:
                continue
            recent = np.array(values[max(0, index - 10) : index])
            usual = float(np.median(recent))
            floor = 0.05 if key.startswith(("termination/", "policy/saturation")) else 1e-6
            spread = np.abs(recent - usual).max() + 0.05 * abs(usual) + floor
            surprise = abs(values[index] - usual) / spread
            if surprise > 4:
                moves.append(Move(int(steps[index]), key, usual, values[index], surprise))
                break
    return sorted(moves, key=lambda move: (move.step, -move.surprise))


def plot_moves(
    rows: Sequence[Row], moves: Sequence[Move], watched: Sequence[str], file: Path
) -> None:
    """Plot the return, the metrics that moved first, and the algorithm's own."""
    usual = [key for prefix in watched for key in rows[-1] if key.startswith(prefix)][:6]
    keys = list(dict.fromkeys([RETURN, *(move.key for move in moves[:5]), *usual]))
    figure, axes = panels(keys, "environment steps")
    onsets = {move.key: move.step for move in moves}
    for axis, key in zip(axes, keys, strict=True):
        axis.plot(*series(rows, key))
        if key in onsets:
            axis.axvline(onsets[key], color="tab:red", linestyle=":")
    figure.savefig(file, dpi=80)
