"""The least-squares problem: a vector of motor values, its residuals, and their Jacobian."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from rlpipe.identify.logs import Log
from rlpipe.identify.rig import KINDS, Motors, Rig

DELAY, STIFFNESS = -2, -1  # their places in a vector, after each joint's KINDS
MAX_BIAS, MAX_DELAY_S, STIFFNESSES = 0.1, 0.1, (0.1, 10)
SETTLING_S = 0.25  # left out after the start or a gap, while the initial state still matters
MAX_RESIDUALS, MAX_JACOBIAN = 100_000, 2e7  # with more, only every n-th row counts
STEP, MAX_TRIALS = 0.01, 25  # the finite-difference step, in `scales`; evaluations per solve


def settled_rows(log: Log) -> np.ndarray:
    """(rows,): a mask of the rows at least `SETTLING_S` after the log's start or a gap."""
    parts = (log.time[rows] - log.time[rows][0] >= SETTLING_S for rows in log.stretches())
    return np.concatenate(list(parts))


def as_motors(vectors: np.ndarray) -> Motors:
    """Unpack parameter vectors (sets, n) into `Motors`."""
    joints = vectors[:, :DELAY].reshape(len(vectors), -1, len(KINDS))
    return Motors(joints, vectors[:, DELAY], vectors[:, STIFFNESS])


class Problem:
    """The position residuals of some logs in rad, as a function of a parameter vector.

    The vector has the `KINDS` of each joint in turn, then the delay and a factor on kp.
    """

    def __init__(self, rig: Rig, logs: Sequence[Log]) -> None:
        self.rig, self.logs, servos = rig, logs, rig.servos
        kp, ones = servos.kp, np.ones(len(servos.kp))
        damping = servos.kd + 0.2 * np.sqrt(kp * rig.inertias)
        self.prior = self._vector(rig.priors.T, 0, 1)
        self.kinds = np.append(np.tile(range(len(KINDS)), len(kp)), [DELAY, STIFFNESS])
        self.scales = self._vector([rig.inertias / 2, damping / 2, kp / 100, ones / 20], 0.01, 1)
        self.low = self._vector([0 * ones, 0 * ones, 0 * ones, -MAX_BIAS * ones], 0, STIFFNESSES[0])
        most = [100 * rig.inertias + 1, 30 * damping, kp / 2, MAX_BIAS * ones]
        self.high = np.maximum(self._vector(most, MAX_DELAY_S, STIFFNESSES[1]), 2 * self.prior)
        count = sum(log.positions.size for log in logs)
        stride = int(max(count / MAX_RESIDUALS, count * len(self.prior) / MAX_JACOBIAN)) + 1
        self.rows = [np.flatnonzero(settled_rows(log))[::stride] for log in logs]
        times, joints, start = [], [], 0.0
        for log, rows in zip(logs, self.rows, strict=True):
            times.append(np.repeat(start + log.time[rows], len(log.joints)))
            joints.append(np.tile([servos.names.index(name) for name in log.joints], len(rows)))
            start += log.time[-1]
        self.times, self.joints = np.concatenate(times), np.concatenate(joints)  # of each residual

    @staticmethod
    def _vector(kinds: Sequence[np.ndarray] | np.ndarray, *shared: float) -> np.ndarray:
        return np.append(np.transpose(kinds), shared)

    def residuals(self, vectors: np.ndarray, timestep: float, start: int = 0) -> np.ndarray:
        """(sets, residuals): the simulated positions minus the logged ones."""
        gaps = [
            (self.rig.replay(log, as_motors(vectors), timestep, start) - log.positions)[:, rows]
            for log, rows in zip(self.logs, self.rows, strict=True)
        ]
        joined = np.hstack([gap.reshape(len(vectors), -1) for gap in gaps])
        return np.clip(np.nan_to_num(joined, nan=np.pi), -np.pi, np.pi)

    def jacobian(self, vector: np.ndarray, free: np.ndarray, timestep: float) -> np.ndarray:
        """(residuals, free values), by finite differences. One simulation varies all limbs."""
        limbs, (places,) = self.rig.limbs, np.nonzero(free)
        ranks = [np.sum(limbs[:joint] == limb) for joint, limb in enumerate(limbs)]
        trial = np.append(np.add.outer(len(KINDS) * np.array(ranks), range(len(KINDS))), [-1, -2])
        trials, trial = np.unique(trial[places], return_inverse=True)
        vectors, steps = np.tile(vector, (len(trials) + 1, 1)), STEP * self.scales[places]
        vectors[trial, places] += steps
        *varied, own = self.residuals(vectors, timestep)
        limb = np.append(np.repeat(limbs, len(KINDS)), [-1, -1])[places]
        moved = (limb == -1) | (limb == limbs[self.joints, None])
        return (np.array(varied) - own)[trial].T * moved / steps

    def solve(
        self, start: np.ndarray, free: np.ndarray, timestep: float, low: np.ndarray | None = None
    ) -> np.ndarray:
        """The vector with the least error, in which only the `free` values differ from `start`."""
        scales, low = self.scales[free], self.low if low is None else low
        bounds = low[free] / scales, self.high[free] / scales

        def whole(scaled: np.ndarray) -> np.ndarray:
            vector = start.copy()
            vector[free] = scaled * scales
            return vector

        found = least_squares(
            lambda scaled: self.residuals(whole(scaled)[None], timestep)[0],
            np.clip(start[free] / scales, bounds[0] + STEP, bounds[1] - STEP),
            lambda scaled: self.jacobian(whole(scaled), free, timestep) * scales,
            bounds,
            ftol=1e-3,
            gtol=None,
            max_nfev=MAX_TRIALS,
        )
        return whole(found.x)
