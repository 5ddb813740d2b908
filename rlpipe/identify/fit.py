"""Fitting the motor parameters, with confidence intervals, and finding the unidentifiable ones."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from rlpipe.errors import UserError
from rlpipe.identify.logs import Log
from rlpipe.identify.problem import DELAY, STEP, STIFFNESS, Problem, as_motors, settled_rows
from rlpipe.identify.rig import KINDS, Rig

log = logging.getLogger(__name__)

TIMESTEP, COARSE = 0.001, 0.002  # s. At training's time step, damping would pass for armature
LEVEL, BLOCK_S = 0.95, 0.5  # confidence level; errors further apart in time count as independent
WIDE, WIDE_BIAS, WIDE_DELAY_S = 0.5, 0.01, 0.005  # half-widths: relative, in rad and in s
KP_WITHIN, KD_WITHIN = 1.3, 0.7  # factors by which real gains may differ from their settings
CHEAP = 0.02  # share by which a joint's squared error may grow when a value takes its prior
ON_BOUND, TOO_WIDE = "it ends on a bound", "its interval is too wide"
ARMATURE, DAMPING, FRICTION, BIAS = range(len(KINDS))


class Fit(NamedTuple):
    """The fitted parameters and their confidence intervals, as vectors in `Problem`'s layout."""

    values: np.ndarray  # an unidentified parameter keeps its prior
    low: np.ndarray  # the ends of each interval
    high: np.ndarray
    unidentified: dict[int, str]  # the reason, by the parameter's index


class Replay(NamedTuple):
    """A log, and its simulated encoder readings (rows, joints) before and after the fit."""

    log: Log
    before: np.ndarray
    after: np.ndarray
    held_out: np.ndarray  # (rows,)


def fit_motors(
    rig: Rig, logs: Sequence[Log], held_out: float, check_gains: bool
) -> tuple[Fit, list[Replay]]:
    """Fit the motors to the logs, without the last share `held_out` of each, and replay them."""
    cuts = [round((1 - held_out) * len(each.time)) for each in logs]
    problem = Problem(rig, [each.rows(slice(cut)) for each, cut in zip(logs, cuts, strict=True)])
    if len(problem.times) < 10 * len(problem.prior):
        raise UserError("identify.log: too little of it is left between its gaps. Record it again.")
    free, start = np.arange(len(problem.prior)) < len(problem.prior) - 1, problem.prior
    if check_gains:
        log.info("Checking the gains against the log.")
        start = _fit_with_free_gains(problem)
    log.info("Fitting.")
    best = problem.solve(start, free, TIMESTEP)
    values, causes = best, dict[int, str]()
    spread = _linearised(problem, best, free, TIMESTEP).half_widths

    def reset_to_priors(found: dict[int, str]) -> np.ndarray:
        """Fix the parameters `found` at their priors, and fit the others again."""
        causes.update(found)
        free[list(found)] = False
        reset = np.where(free, values, problem.prior)
        return problem.solve(reset, free, TIMESTEP) if found and free.any() else reset

    # Biases and the delay can stand in for much else, so they are decided first.
    first = _wide(problem, values, spread) & np.isin(problem.kinds, [BIAS, DELAY])
    first &= np.abs(problem.prior - values) < spread
    values = reset_to_priors(
        dict.fromkeys(np.flatnonzero(first).tolist(), TOO_WIDE) | _on_bound(problem, values, free)
    )
    if (wide := free & _wide(problem, values, spread)).any():
        near = _linearised(problem, values, free, TIMESTEP)
        # Parameters whose half-width still exceeds both their value and their prior.
        hopeless = wide & (near.half_widths > np.maximum(values, problem.prior))
        found = dict.fromkeys(np.flatnonzero(hopeless).tolist(), TOO_WIDE)
        values = reset_to_priors(found | _replaceable_by_priors(problem.prior - values, wide, near))
    while found := _on_bound(problem, values, free):
        values = reset_to_priors(found)
    # Each interval covers both the final value and that of the fit with all parameters free.
    low, high = np.minimum(best - spread, values), np.maximum(best + spread, values)
    fit = Fit(values, np.maximum(low, problem.low), np.minimum(high, problem.high), causes)
    both = as_motors(np.array([problem.prior, values]))
    replays = []
    for each, cut in zip(logs, cuts, strict=True):
        before, after = rig.replay(each, both, TIMESTEP)
        replays.append(
            Replay(each, before, after, settled_rows(each) & (each.time >= each.time[cut]))
        )
    return fit, replays


def _fit_with_free_gains(problem: Problem) -> np.ndarray:
    """A first fit with kp free and kd free to fall. Raises if they differ from the given gains."""
    servos, low, free = problem.rig.servos, problem.low.copy(), np.ones(len(problem.low), bool)
    dampings = slice(DAMPING, DELAY, len(KINDS))
    low[dampings], free[BIAS : DELAY : len(KINDS)] = -0.95 * servos.kd, False
    best = problem.solve(problem.prior, free, COARSE, low)
    spread, factor = _linearised(problem, best, free, COARSE).half_widths, best[STIFFNESS]
    advice = (
        "Set robot.kp and robot.kd to the gains of the recording. If they are right, check that "
        "the robot hung level and freely, and its file's masses. identify.check_gains=false skips "
        "this check."
    )
    if not 1 / KP_WITHIN - spread[STIFFNESS] < factor < KP_WITHIN + spread[STIFFNESS]:
        raise UserError(
            f"identify.log: the joints sag and swing as with {factor:.2g} times the given kp, that "
            f"is about {factor * np.median(servos.kp):.2g}. {advice}"
        )
    shares = 1 + best[dampings] / np.maximum(servos.kd, 1e-9)
    if np.median(shares + spread[dampings] / np.maximum(servos.kd, 1e-9)) < KD_WITHIN:
        raise UserError(
            "identify.log: the joints have less damping than the given kd alone would give them: "
            f"kd is at most {np.median(shares * servos.kd):.2g}. {advice}"
        )
    return np.append(best[:STIFFNESS], 1)


class Linearised(NamedTuple):
    """The problem linearised at a solution. Fixed parameters have zero widths and inverses."""

    half_widths: np.ndarray  # of the intervals
    inverse: np.ndarray  # of the Gauss-Newton Hessian
    squares: np.ndarray  # the sum of the squared residuals of each value's joint, or of all


def _linearised(problem: Problem, best: np.ndarray, free: np.ndarray, step: float) -> Linearised:
    """Linearise the problem at `best`, and compute the confidence intervals.

    A half-width is the sum of a noise term and a simulation-error term. The first is the larger of
    the classical estimate and the one for errors that are correlated within blocks of time (Liang
    and Zeger, 1986). The second is how far a parameter moves with twice the time step, and when the
    simulation starts from the noisy state of a later row.
    """
    scales = problem.scales[free]
    slopes = problem.jacobian(best, free, step) * scales
    errors, coarser = (problem.residuals(best[None], n * step)[0] for n in (1, 2))
    others = np.array([coarser, problem.residuals(best[None], step, start=2)[0]])
    variance = np.mean(errors**2) + 1e-14
    inverse = np.linalg.inv(slopes.T @ slopes + variance * 1e-4 * np.eye(free.sum()))
    _, starts = np.unique(problem.times // BLOCK_S, return_index=True)
    shifts = np.add.reduceat(slopes * errors[:, None], starts) @ inverse
    dof = max(len(starts) - 1, 1)
    variances = np.maximum(variance * np.diag(inverse), shifts.var(axis=0) * len(starts) ** 2 / dof)
    noise = stats.t.ppf((1 + LEVEL) / 2, dof) * np.sqrt(variances)
    widths, whole = np.zeros(len(best)), np.zeros((len(best), len(best)))
    widths[free] = (noise + np.abs((others - errors) @ slopes @ inverse).sum(axis=0)) * scales
    whole[np.ix_(free, free)] = inverse * np.outer(scales, scales)
    squares = np.bincount(problem.joints, errors**2, len(problem.rig.limbs))
    return Linearised(widths, whole, np.append(np.repeat(squares, len(KINDS)), [squares.sum()] * 2))


def _wide(problem: Problem, values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A mask of the parameters whose half-width `spread` is too large."""
    widest = WIDE * np.maximum(np.abs(values), problem.prior)
    widest[problem.kinds == BIAS], widest[DELAY] = WIDE_BIAS, WIDE_DELAY_S
    return spread > widest


def _on_bound(problem: Problem, values: np.ndarray, free: np.ndarray) -> dict[int, str]:
    """The free parameters that end on a bound. Zero is a valid fit of damping or friction."""
    margin = STEP * problem.scales
    lowest, highest = values < problem.low + margin, values > problem.high - margin
    is_zero = np.isin(problem.kinds, [DAMPING, FRICTION]) & (problem.prior - values > margin)
    return dict.fromkeys(np.flatnonzero(free & (lowest & ~is_zero | highest)).tolist(), ON_BOUND)


def _replaceable_by_priors(gaps: np.ndarray, wide: np.ndarray, near: Linearised) -> dict[int, str]:
    """The `wide` parameters that can move by `gaps`, to their priors, with little added error.

    Parameters can compensate for each other, so they are fixed one at a time, and the others follow
    in the linearised problem.
    """
    inverse, wide, found = near.inverse, wide.copy(), {}
    while wide.any():
        costs = gaps**2 / np.maximum(np.diag(inverse), 1e-300) / (near.squares + 1e-12)
        if costs[place := int(np.where(wide, costs, np.inf).argmin())] > CHEAP:
            break
        follows = inverse[place] / inverse[place, place]
        gaps, inverse = gaps - gaps[place] * follows, inverse - np.outer(inverse[place], follows)
        found[place], wide[place] = TOO_WIDE, False
    return found
