"""The figure of `rlpipe compare`: a ranking, and the learning curves of the best configs."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlpipe.config.schema import Compare
from rlpipe.runs.metrics import Row
from rlpipe.tracking.bootstrap import mean_interval
from rlpipe.tracking.plots import headline_keys, moving_average, panels, plain, series
from rlpipe.tracking.ranking import Ranking
from rlpipe.tracking.report import TIME, RunReport, final_mean

POINTS = 200
# matplotlib's ten colours without its grey, which is for the configs beyond them.
COLOURS = [f"C{index}" for index in range(10) if index != 7]
GREY = "0.78"
LONGEST_LABEL = 90
FORMATS = ("png", "pdf", "svg")
LABELS = {"steps": "environment steps", "time": "wall time (min)"}
PAUSE_S = 120  # a longer wait between two iterations is taken for an interruption


class Curve(NamedTuple):
    """One metric of one run: a smoothed, downsampled curve, and the run's result."""

    x: np.ndarray  # in steps, or in minutes
    values: np.ndarray
    final: float  # as `RunReport.result` gives it


Curves = dict[str, Curve]


def read_curves(run: RunReport, more: Sequence[str] = (), against: str = "steps") -> Curves:
    """Read a run's curves of its `headline_keys` and of `more`, `against` "steps" or "time"."""
    rows = list(run.rows())
    if against == "time":
        rows = _by_minutes([row for row in rows if TIME in row])
    curves = {key: series(rows, key) for key in (*headline_keys(rows), *more)}
    return {key: _curve(run, key, *points) for key, points in curves.items() if points[0]}


def _by_minutes(rows: list[Row]) -> list[Row]:
    """Replace each row's step with the minutes since the first row, not counting pauses."""
    spans = np.diff([row[TIME] for row in rows])
    usual = np.median(spans) if len(spans) else 0
    spans = np.where((spans < 0) | (spans > max(PAUSE_S, 20 * usual)), usual, spans)
    minutes = np.append(0, np.cumsum(spans)) / 60
    return [row | {"step": minute} for row, minute in zip(rows, minutes, strict=False)]


def draw(
    ranking: Ranking, keys: list[str], curves: dict[RunReport, Curves], config: Compare
) -> dict[str, bytes]:
    """Draw the figure. Returns the content of its file for each suffix in `FORMATS`.

    It shows the curves of `config.curves`, or if that is empty, the ranking and the curves of
    `keys`. Only the best groups get a colour and a label.
    """
    from matplotlib import rc_context
    from matplotlib.lines import Line2D

    keys, ranked = (list(config.curves), []) if config.curves else (keys, [ranking.metric])
    groups = ranking.groups
    figure, axes = panels([*ranked, *keys], LABELS[config.against])
    colours = COLOURS[: len(groups)] + [GREY] * (len(groups) - len(COLOURS))
    with np.errstate(all="ignore"):
        if ranked:
            _draw_ranking(axes.pop(0), ranking, colours)
        for axis, key in zip(axes, keys, strict=True):
            for group, colour in reversed(list(zip(groups, colours, strict=True))):  # best on top
                seeds = [curves[run][key] for run in group.runs if key in curves[run]]
                banded = len(groups) <= len(COLOURS) or group is groups[0]
                _draw_mean(axis, seeds, colour, banded)
    names = [f"{place}. {group.short_label}" for place, group in enumerate(groups, 1)]
    names = [n + ("" if g.runs[1:] else " (one seed)") for n, g in zip(names, groups, strict=True)]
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
    pictures = {suffix: io.BytesIO() for suffix in FORMATS}
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse matplotlib's Type 3 fonts
        for suffix, picture in pictures.items():
            figure.savefig(picture, format=suffix, dpi=100)
            figure.set_layout_engine("none")  # laying it out takes longer than drawing it
    return {suffix: picture.getvalue() for suffix, picture in pictures.items()}


def _curve(run: RunReport, key: str, x: list[float], values: list[float]) -> Curve:
    with np.errstate(all="ignore"):
        smooth = moving_average(np.array(values, float), len(values) // 50)
    kept = np.unique(np.linspace(0, len(x) - 1, POINTS).round().astype(int))
    # The rows have the periodic evaluations, and not the final one.
    final = run.scores.get(key, values[-1]) if key.startswith("eval/") else final_mean(values)
    return Curve(np.array(x, float)[kept], smooth[kept], final)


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
    """Plot the mean over seeds where all have data, and with `banded` its bootstrap interval."""
    if not seeds:
        return
    grid = np.linspace(max(seed.x[0] for seed in seeds), min(seed.x[-1] for seed in seeds), POINTS)
    values = np.array([np.interp(grid, seed.x, seed.values) for seed in seeds])
    axis.plot(grid, values.mean(axis=0), color=colour, lw=0.6 if colour == GREY else 1.5)
    if banded and len(seeds) > 1:
        axis.fill_between(grid, *mean_interval(values), color=colour, alpha=0.15, lw=0)
