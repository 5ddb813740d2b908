"""Figures, drawn without a display."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.runs.metrics import Row


def panels(titles: Sequence[str], xlabel: str, columns: int = 3) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure((4.2 * columns, 3 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set(title=title, xlabel=xlabel)
        axis.grid(alpha=0.3)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def series(rows: Sequence[Row], key: str) -> tuple[list[float], list[float]]:
    defined = [row for row in rows if key in row]
    return [row["step"] for row in defined], [row[key] for row in defined]


def headline_keys(rows: Sequence[Row]) -> list[str]:
    """The return, and what the task itself measures."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return ["episode/return", *(key for key in keys if key.startswith(("task/", "win_rate/")))]


def learning_curve(rows: Sequence[Row], file: Path) -> None:
    keys = headline_keys(rows)
    figure, axes = panels(keys, "environment steps")
    for axis, key in zip(axes, keys, strict=True):
        steps, values = series(rows, key)
        axis.plot(steps, values, color="C0", alpha=0.25)
        width = max(1, len(values) // 25)
        means = [np.mean(values[max(0, i - width) : i + width]) for i in range(len(values))]
        axis.plot(steps, means, color="C0", label="training")
        steps, values = series(rows, f"eval/{key.split('/')[1]}")
        if steps:
            axis.plot(steps, values, "o", color="C1", label="evaluation")
            axis.legend()
    figure.savefig(file, dpi=90)
