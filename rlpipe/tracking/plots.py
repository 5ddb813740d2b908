"""Figures, drawn without a display."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.runs.metrics import Row

POINTS = 500  # more than a panel has pixels across


def panels(titles: Sequence[str], xlabel: str, columns: int = 3) -> tuple[Any, list[Any]]:
    """A matplotlib figure, and its axes: one for each title."""
    from matplotlib.figure import Figure

    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure((4.2 * columns, 3 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set(title=plain(title), xlabel=xlabel)
        axis.grid(alpha=0.3)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: str) -> str:
    """Escape a text so that matplotlib does not read it as a formula."""
    return text.replace("$", r"\$")


def series(rows: Sequence[Row], key: str) -> tuple[list[float], list[float]]:
    """The steps at which a metric is defined, and its values there."""
    defined = [row for row in rows if key in row]
    return [row["step"] for row in defined], [row[key] for row in defined]


def headline_keys(rows: Iterable[Iterable[str]]) -> list[str]:
    """The metrics to plot: the episode return, and the rows' `task/*` and `win_rate/*`."""
    keys = dict.fromkeys(itertools.chain.from_iterable(rows))
    return ["episode/return", *(key for key in keys if key.startswith(("task/", "win_rate/")))]


def moving_average(values: np.ndarray, width: int) -> np.ndarray:
    """The mean of each value and its `width` neighbours on either side, in linear time."""
    sums, index = np.concatenate([[0], np.cumsum(values)]), np.arange(len(values))
    low, high = np.maximum(index - width, 0), np.minimum(index + width + 1, len(values))
    return (sums[high] - sums[low]) / (high - low)


def learning_curve(rows: Sequence[Row], file: Path) -> None:
    """Draw each headline metric: its range, its moving average, and the evaluations."""
    keys = headline_keys(rows)
    figure, axes = panels(keys, "environment steps")
    for axis, key in zip(axes, keys, strict=True):
        steps, values = map(np.array, series(rows, key))
        shown = np.arange(0, len(values), max(1, len(values) // POINTS))
        if len(shown) < len(values):  # each point stands for many rows; keep their extremes
            low, high = np.minimum.reduceat(values, shown), np.maximum.reduceat(values, shown)
            axis.fill_between(steps[shown], low, high, color="C0", alpha=0.25, lw=0)
        else:
            axis.plot(steps, values, color="C0", alpha=0.25)
        means = moving_average(values, len(values) // 25)
        axis.plot(steps[shown], means[shown], color="C0", label="training")
        steps, values = map(np.array, series(rows, f"eval/{key.split('/')[1]}"))
        if len(steps):
            size = 6 if len(steps) < 50 else 2
            axis.plot(steps, values, "o", color="C1", markersize=size, label="evaluation")
            axis.legend()
    figure.savefig(file, dpi=90)


def success_curves(tests: Mapping[str, Mapping[str, Any]], file: Path) -> None:
    """Plot success rates, a panel for each test. `tests` has their `curves` from eval.json."""
    figure, axes = panels(list(tests), "")
    for axis, curves in zip(axes, tests.values(), strict=True):
        for (name, shares), marker in zip(curves["success"].items(), itertools.cycle("osv^Dx")):
            axis.plot(curves["x"], shares, marker=marker, fillstyle="none", label=plain(name))
        axis.set(xlabel=plain(curves["label"]), ylabel="success", ylim=(-0.03, 1.03))
        axis.set_xticks(curves["x"][:: 1 + len(curves["x"]) // 11])
        axis.legend(fontsize="small")
    figure.savefig(file, dpi=90)
