"""Curriculum terms. Each updates a level from 0 to 1, which interpolates one config value."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.task import Task
from rlpipe.env.terms import Overrides
from rlpipe.errors import UserError, suggest


class Progress(NamedTuple):
    """The state of training, as a curriculum sees it."""

    steps: jax.Array  # environment steps so far, as a float
    metrics: Mapping[str, jax.Array]  # of the latest rollout, named as in metrics.jsonl


def by_steps(level: jax.Array, progress: Progress, until: float, after: float = 0) -> jax.Array:
    """Raise the level linearly between the environment steps `after` and `until`."""
    return (progress.steps - float(after)) / max(float(until - after), 1.0)


def by_performance(
    level: jax.Array,
    progress: Progress,
    metric: str,
    above: float | None = None,
    below: float | None = None,
    rate: float = 0.02,
) -> jax.Array:
    """Raise the level by `rate` in each iteration whose metric is above, or below, a threshold."""
    if metric not in progress.metrics:
        raise UserError(f"there is no metric {metric}. {suggest(metric, progress.metrics)}")
    if above is None and below is None:
        raise UserError("set above or below.")
    value = progress.metrics[metric]
    low, high = -np.inf if above is None else above, np.inf if below is None else below
    return level + rate * ((value > low) & (value < high))


def overrides_at(task: Task, levels: Mapping[str, jax.Array | float]) -> Overrides:
    """The config values that the curricula set at these levels, by key."""
    overrides = {}
    for name, term in task.curriculum.items():
        start, end = np.array(term.start, np.float32), np.array(term.end, np.float32)
        overrides[term.key] = jnp.asarray(start + (end - start) * levels[name])
    return overrides
