"""Checks for recording mistakes in a log: wrong units, swapped columns and flipped signs."""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import uniform_filter1d

from rlpipe.errors import UserError
from rlpipe.identify.logs import Log
from rlpipe.robots.names import some

Ranges = Mapping[str, tuple[float, float]]  # of the joints; infinite without a limit
STILL = 0.003  # rad; a joint with a smaller standard deviation counts as still
SLACK = 0.25  # rad past a limit that a real joint may read
RATE_HZ, SLOW_S = 200, 0.25  # resampling rate; a smoothing window that any servo can follow


def require_sound(log: Log, ranges: Ranges, unloaded: bool = True) -> None:
    """Raise a UserError with the cause if a log cannot be this robot's.

    With `unloaded`, the joints must also follow their targets, as they do in the air.
    """
    cause = _in_degrees(log, ranges) or (unloaded and _not_following(log))
    if cause := cause or _out_of_range(log, ranges):
        raise UserError(f"identify.log: {log.name}: {cause}")


def _outside(values: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(np.mean((values < bounds[0] - SLACK) | (values > bounds[1] + SLACK)) > 0.02)


def _in_degrees(log: Log, ranges: Ranges) -> str | None:
    found = []
    for end, values in {"_target": log.targets, "_pos": log.positions}.items():
        for joint, column in zip(log.joints, values.T, strict=True):
            low, high = ranges[joint]
            wide = min(low, -np.pi) - 1, max(high, np.pi) + 1  # a target may lie past a limit
            bounds = np.clip(wide, -3 * np.pi, 3 * np.pi)
            if _outside(column, tuple(bounds)) and not _outside(np.radians(column), wide):
                found.append((np.abs(column).max(), joint + end))
    if not found:
        return None
    return (
        f"{some(name for _, name in found)} reach {max(found)[0]:.3g}, so they seem to be in "
        "degrees. Convert them to rad."
    )


def _not_following(log: Log) -> str | None:
    steps = np.minimum(np.diff(log.time), 2 * log.period)  # without the gaps
    clock = np.append(0, np.cumsum(steps))
    times = np.interp(np.arange(0, clock[-1], 1 / RATE_HZ), clock, log.time)
    targets, positions = (
        uniform_filter1d(log.at(times, values), round(SLOW_S * RATE_HZ), axis=0)
        for values in (log.targets, log.positions)
    )
    driven, moves = targets.std(axis=0) > STILL, log.positions.std(axis=0) > STILL
    if not (log.targets.std(axis=0) > STILL).any() or not moves.any():
        what = "positions" if (log.targets.std(axis=0) > STILL).any() else "targets"
        return (
            f"its {what} do not move, so it tells nothing of the motors. Record the robot, with "
            "its motors on, while it follows the chirp that `rlpipe identify` writes."
        )
    if np.array_equal(log.targets, log.positions):
        return "its positions are a copy of its targets. Record the encoders' readings."
    for index, joint in ((i, joint) for i, joint in enumerate(log.joints) if driven[i]):
        if targets[:, index].std() > 20 * STILL and not moves[index]:
            return f"{joint}_pos does not move, although its target does. Was the motor off?"
        if cause := _follows_wrong_target(log, index, targets, positions[:, index]):
            return cause
    gaps, speeds = targets - positions, np.gradient(targets + positions, axis=0) * RATE_HZ / 2
    lags = np.sum((gaps - gaps.mean(axis=0)) * speeds, axis=0) / (np.sum(speeds**2, axis=0) + 1e-9)
    driven &= targets.std(axis=0) > targets.std(axis=0).max() / 2  # others may be dragged along
    if early := [
        joint for joint, lag in zip(log.joints, lags * driven, strict=True) if lag < -0.004
    ]:
        return (
            f"the positions of {some(early)} run ahead of their targets. The columns _target and "
            "_pos seem to be swapped."
        )
    return None


def _follows_wrong_target(
    log: Log, index: int, targets: np.ndarray, position: np.ndarray
) -> str | None:
    """A message if a joint's position follows its negated target, or another joint's target."""
    joint, own = log.joints[index], targets[:, index]
    error = _rms_difference(position, own)
    if error < 0.7 * own.std():
        return None
    if (
        np.std(position + own) < 0.5 * np.std(position - own)
        and _rms_difference(position, -own) < error / 2
    ):
        return (
            f"{joint}_pos moves against {joint}_target, so one of them has a flipped sign. Both "
            "must count as the joint does in the robot's file."
        )
    gaps = [_rms_difference(position, other) for other in targets.T]
    if min(gaps) < error / 2:
        return (
            f"{joint}_pos follows the target of {log.joints[int(np.argmin(gaps))]}, and not its "
            "own. The columns seem to be swapped."
        )
    if position.std() > STILL and np.corrcoef(position, own)[0, 1] < -0.7:
        return f"{joint}_pos moves against {joint}_target, so one of them has a flipped sign."
    return None


def _rms_difference(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.sqrt(np.mean((one - other) ** 2)))


def _out_of_range(log: Log, ranges: Ranges) -> str | None:
    for joint, column in zip(log.joints, log.positions.T, strict=True):
        if _outside(column, ranges[joint]):
            fits = [other for other in log.joints if not _outside(column, ranges[other])]
            causes = ["its sign is flipped"] if not _outside(-column, ranges[joint]) else []
            causes += [f"its columns are swapped with those of {some(fits)}"] if fits else []
            low, high = ranges[joint]
            return (
                f"{joint}_pos runs from {column.min():.3g} to {column.max():.3g}, and the joint's "
                f"range is {low:.3g} to {high:.3g}. Perhaps "
                f"{', or '.join([*causes, 'its zero is not that of the robot file'])}."
            )
    return None
