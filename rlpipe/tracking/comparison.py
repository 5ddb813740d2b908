"""The figure of `rlpipe compare`: a ranking, and the learning curves of the best configs."""

import io
from typing import Any, NamedTuple

import numpy as np

from rlpipe.tracking.plots import headline_keys, moving_average, panels, plain, series
from rlpipe.tracking.ranking import Ranking, mean_and_interval
from rlpipe.tracking.report import RunReport, final_mean

POINTS = 200
# matplotlib's ten colours without its grey, which is for the configs beyond them.
COLOURS = [f"C{index}" for index in range(10) if index != 7]
GREY = "0.78"
LONGEST_LABEL = 90


class Curve(NamedTuple):
    """One metric of one run: a smoothed, downsampled curve, and its `final_mean`."""

    steps: np.ndarray
    values: np.ndarray
    final: float


Curves = dict[str, Curve]


def read_curves(run: RunReport) -> Curves:
    """Read the learning curve of each of a run's headline metrics."""
    rows = list(run.rows())
    curves = {key: series(rows, key) for key in headline_keys(rows)}
    return {key: _curve(*np.array(points, float)) for key, points in curves.items() if points[0]}


def draw(ranking: Ranking, keys: list[str], curves: dict[RunReport, Curves]) -> bytes:
    """Draw the ranking and the curves as a PNG. Only the best groups get a colour and a label."""
    from matplotlib.lines import Line2D

    groups = ranking.groups
    figure, (first, *axes) = panels([ranking.metric, *keys], "environment steps")
    colours = COLOURS[: len(groups)] + [GREY] * (len(groups) - len(COLOURS))
    with np.errstate(all="ignore"):
        _draw_ranking(first, ranking, colours)
        for axis, key in zip(axes, keys, strict=True):
            for group, colour in reversed(list(zip(groups, colours, strict=True))):  # best on top
                seeds = [curves[run][key] for run in group.runs if key in curves[run]]
                banded = len(groups) <= len(COLOURS) or group is groups[0]
                _draw_mean(axis, seeds, colour, banded)
    names = [f"{place}. {group.short_label}" for place, group in enumerate(groups, 1)]
    if len(groups) > len(COLOURS):
        names[len(COLOURS) :] = [f"the other {len(groups) - len(COLOURS)}"]
    names = [name if len(name) <= LONGEST_LABEL else f"{name[:LONGEST_LABEL]}…" for name in names]
    width, height = figure.get_size_inches()
    columns = int(np.clip(width // (0.075 * max(map(len, names)) + 0.6), 1, 4))
    handles = [Line2D([], [], color=colour, lw=3) for colour in colours[: len(names)]]
    figure.set_size_inches(width, height + 0.2 * -(-len(names) // columns) + 0.2)
    figure.legend(
        handles, map(plain, names), loc="outside lower center", ncols=columns, fontsize=9
    ).set_frame_on(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


def _curve(steps: np.ndarray, values: np.ndarray) -> Curve:
    with np.errstate(all="ignore"):
        smooth = moving_average(values, len(values) // 50)
    kept = np.unique(np.linspace(0, len(steps) - 1, POINTS).round().astype(int))
    return Curve(steps[kept], smooth[kept], final_mean(values.tolist()))


def _draw_ranking(axis: Any, ranking: Ranking, colours: list[str]) -> None:
    groups = ranking.groups
    means, halves = np.array([group.summary(ranking.metric) for group in groups]).T
    places = np.arange(1, len(groups) + 1)
    axis.vlines(places, means - halves, means + halves, colors=colours, lw=1)
    axis.scatter(places, means, c=colours, s=30 if len(groups) < 30 else 10, zorder=3)
    axis.set_xlabel("rank" if ranking.score else "config (not ranked)")
    axis.set(xlim=(0.5 - len(groups) / 50, len(groups) * 1.02 + 0.5))
    axis.locator_params(axis="x", integer=True, min_n_ticks=1)


def _draw_mean(axis: Any, seeds: list[Curve], colour: str, banded: bool) -> None:
    """Plot the mean over seeds where all have data, and with `banded` its 95% interval."""
    if not seeds:
        return
    first, last = max(seed.steps[0] for seed in seeds), min(seed.steps[-1] for seed in seeds)
    grid = np.linspace(first, last, POINTS)
    mean, half = mean_and_interval(np.array([np.interp(grid, s.steps, s.values) for s in seeds]))
    axis.plot(grid, mean, color=colour, lw=0.6 if colour == GREY else 1.5)
    if banded:
        axis.fill_between(grid, mean - half, mean + half, color=colour, alpha=0.15, lw=0)
