"""`rlpipe compare`: runs that differ only in their seed, taken together."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import stats
from tabulate import tabulate

from rlpipe.cli.request import Request
from rlpipe.config.changes import fingerprint, labels, training_values
from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.runs.plots import headline_keys, panels, series

Groups = dict[str, list[list[Row]]]  # for each config, each seed's rows
LAST_SHARE = 0.1


def run(request: Request) -> int:
    place, runs = request.runs()
    groups, finished = _group(runs)
    keys = headline_keys([row for seeds in groups.values() for rows in seeds for row in rows])
    shown, cells = [], []
    for name, seeds in groups.items():
        results = [
            mean_and_interval(np.array([_final(rows, key) for rows in seeds])) for key in keys
        ]
        start = [name, len(seeds), finished[name], int(min(rows[-1]["step"] for rows in seeds))]
        shown.append(
            start + [f"{m:.4g}" + (f" ± {h:.2g}" if np.isfinite(h) else "") for m, h in results]
        )
        cells.append(start + [float(x) if np.isfinite(x) else "" for pair in results for x in pair])
    headers = ["config", "seeds", "finished", "steps"]
    print(tabulate(shown, headers + keys, disable_numparse=True))
    with (place / "compare.csv").open("w", newline="", encoding="utf-8") as file:
        # Each name starts with a config key, so a spreadsheet takes none for a formula.
        columns = [column for key in keys for column in (key, f"{key} ci95")]
        csv.writer(file).writerows([headers + columns, *cells])
    _plot(groups, keys, place / "compare.png")
    print(
        f"\nMeans over the last {LAST_SHARE:.0%} of each run, with 95% intervals over seeds.\n"
        f"Table: {place / 'compare.csv'}\nCurves: {place / 'compare.png'}"
    )
    return 0


def mean_and_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and half the width of Student's 95% interval."""
    count, mean = len(values), values.mean(axis=0)
    if count < 2:
        return mean, mean * np.nan
    return mean, stats.t.ppf(0.975, count - 1) * values.std(axis=0, ddof=1) / np.sqrt(count)


def _group(runs: Sequence[RunFolder]) -> tuple[Groups, dict[str, int]]:
    members, configs = defaultdict(list), {}
    for folder in runs:
        values = training_values(folder.config()) | {"seed": None}
        if rows := list(read_rows(folder.metrics_file)):
            configs[fingerprint(values)] = values
            members[fingerprint(values)].append((rows, folder.status()["state"] == "finished"))
    if not members:
        raise UserError("None of these runs has logged an iteration yet.")
    groups, finished = {}, {}
    for digest, label in zip(configs, labels(list(configs.values())), strict=True):
        name = f"{label} #{digest[:4]}" if label in groups else label or "all"
        groups[name] = [rows for rows, _ in members[digest]]
        finished[name] = sum(done for _, done in members[digest])
    return groups, finished


def _final(rows: list[Row], key: str) -> float:
    values = series(rows, key)[1]
    return float(np.mean(values[-max(1, round(LAST_SHARE * len(values))) :])) if values else np.nan


def _plot(groups: Groups, keys: list[str], file: Path) -> None:
    figure, axes = panels(keys, "environment steps")
    for axis, key in zip(axes, keys, strict=True):
        for index, (name, seeds) in enumerate(groups.items()):
            curves = [curve for rows in seeds if (curve := series(rows, key))[0]]
            if curves:
                grid = np.linspace(max(s[0] for s, _ in curves), min(s[-1] for s, _ in curves), 200)
                mean, half = mean_and_interval(np.array([np.interp(grid, *c) for c in curves]))
                axis.plot(grid, mean, color=f"C{index}", label=name.replace("$", r"\$"))
                axis.fill_between(
                    grid, mean - half, mean + half, color=f"C{index}", alpha=0.2, lw=0
                )
    axes[0].legend(fontsize=8)
    figure.savefig(file, dpi=100)
