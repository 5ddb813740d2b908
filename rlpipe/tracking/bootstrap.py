"""Bootstrap statistics over seeds, as Agarwal et al. (2021) recommend."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

RESAMPLES = 2000


def mean_interval(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends (points,) of the 95% interval of the mean of `seeds` (two or more, points)."""
    return _interval([seeds.T], np.mean)


def improvement(better: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    """The probability that a run of one config scores above a run of the other, and its interval.

    Each config needs two results or more. A tie counts half.
    """

    def share(ours: np.ndarray, theirs: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.mean(np.sign(ours[..., :, None] - theirs[..., None, :]), axis=(-2, -1)) / 2 + 0.5

    samples = [np.array(better), np.array(other)]
    low, high = _interval(samples, share)
    return float(share(samples[0], samples[1])), float(low), float(high)


def _interval(samples: list[np.ndarray], statistic: Callable[..., Any]) -> tuple[Any, Any]:
    from scipy.stats import DegenerateDataWarning, bootstrap

    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
        options = {"n_resamples": RESAMPLES, "batch": 200, "method": "percentile", "axis": -1}
        found = bootstrap(samples, statistic, random_state=np.random.default_rng(0), **options)
    return found.confidence_interval.low, found.confidence_interval.high
