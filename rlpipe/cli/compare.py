"""`rlpipe compare`: configs ranked by their evaluation, each with all its seeds taken together."""

import csv
import io
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from rlpipe.cli.request import Request
from rlpipe.cli.status import study_table
from rlpipe.errors import UserError
from rlpipe.runs.comparison import LAST_SHARE, Curves, draw, read_curves
from rlpipe.runs.files import write_bytes
from rlpipe.runs.plots import headline_keys
from rlpipe.runs.ranking import Group, rank, summarize, with_interval
from rlpipe.runs.report import SCORE, RunReport
from rlpipe.runs.study import Study

Results = dict[str, tuple[float, float]]  # mean and interval, by metric
NARROWEST = 120  # columns that the table may take, however narrow the terminal


def run(request: Request) -> int:
    """Print the ranking, and write compare.csv and compare.png."""
    place, folders = request.runs()
    curves: dict[RunReport, Curves] = {}
    for folder in folders:
        try:
            report = RunReport(folder)
            if report.step is not None:
                curves[report] = read_curves(report)
            else:
                print(f"Leaving out {folder.path}: it has logged no iteration.", file=sys.stderr)
        except (UserError, OSError) as error:
            print(f"Leaving out {folder.path}: {error}", file=sys.stderr)
    if not curves:
        raise UserError("None of these runs has logged an iteration yet.")
    groups, keys = rank(list(curves)), headline_keys(curves.values())
    results = [_results(group, keys, curves) for group in groups]
    table, plot = _write(
        place,
        {"compare.csv": _csv(groups, results), "compare.png": draw(groups, keys, curves)},
    )
    if study := Study.at(place):
        print(_about_study(study), f"Table: {table}", f"Curves: {plot}", sep="\n")
        return 0
    print(_table(groups, results, [SCORE, *keys]))
    if len(groups) > 1 and np.isfinite(results[0][SCORE][0]):
        print(f"\nBest: {groups[0].label}")
    print(
        f"\nRanked by {SCORE}, each run's final or latest evaluation. The other columns are means\n"
        f"over the last {LAST_SHARE:.0%} of training. All have 95% intervals over seeds.\n"
        f"Table: {table}\nCurves: {plot}"
    )
    return 0


def _about_study(study: Study) -> str:
    """Its trials from best to worst, and each key's importance. It also writes study.png."""
    from rlpipe.search import history, optimizer

    trials = study.trials()
    shares = optimizer.importances(study, trials)
    (plot,) = _write(study.path, {"study.png": history.draw(study, trials, shares)})
    ordered = study.ranked(trials) + [trial for trial in trials if trial.state == "unfinished"]
    weights = tabulate(shares.items(), ["key", "importance"], floatfmt=".2f") + "\n\n"
    return (
        f"{study_table(study, ordered)}\n\n{weights * bool(shares)}History and importance: {plot}"
    )


def _results(group: Group, keys: list[str], curves: dict[RunReport, Curves]) -> Results:
    seeds = [curves[run] for run in group.runs]
    trained = {key: summarize([seed[key].final for seed in seeds if key in seed]) for key in keys}
    evaluated = [SCORE, *(f"eval/{key[5:]}" for key in keys if key.startswith("task/"))]
    return trained | {key: group.evaluation(key) for key in evaluated}


def _counts(group: Group) -> list[int]:
    return [len(group.runs), group.finished, min(run.step or 0 for run in group.runs)]


def _table(groups: list[Group], results: list[Results], keys: list[str]) -> str:
    """One line a config. Metrics that do not fit are left to the CSV."""
    width = max(NARROWEST, shutil.get_terminal_size().columns)
    for shown in range(len(keys), 0, -1):
        rows = [
            [place, " ".join(group.short_label.split()), *_counts(group)]
            + [with_interval(*result[key]) for key in keys[:shown]]
            for place, (group, result) in enumerate(zip(groups, results, strict=True), 1)
        ]
        headers = ["#", "config", "seeds", "finished", "steps", *keys[:shown]]
        text = tabulate(rows, headers, disable_numparse=True)
        if len(text.splitlines()[1]) <= width:
            break
    return text + f"\nOnly in compare.csv: {', '.join(keys[shown:])}" * (shown < len(keys))


def _csv(groups: list[Group], results: list[Results]) -> bytes:
    """Each text starts with a config key or a metric's group, so none passes for a formula."""
    columns = [column for key in results[0] for column in (key, f"{key} ci95")]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["config", "seeds", "finished", "steps", *columns, "rank"])
    for place, (group, result) in enumerate(zip(groups, results, strict=True), 1):
        numbers = [x if np.isfinite(x) else "" for pair in result.values() for x in pair]
        writer.writerow([group.label, *_counts(group), *numbers, place])
    return text.getvalue().encode(errors="replace")


def _write(place: Path, contents: dict[str, bytes]) -> list[Path]:
    """Into `place`, or into a new temporary folder if that cannot be written to."""
    try:
        for name, content in contents.items():
            write_bytes(place / name, content)
    except OSError as error:
        other = Path(tempfile.mkdtemp(prefix="rlpipe-compare-"))
        print(f"Cannot write to {place} ({error.strerror}), so the files go to {other}.\n")
        place = other
        for name, content in contents.items():
            write_bytes(place / name, content)
    return [place / name for name in contents]
