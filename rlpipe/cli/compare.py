"""`rlpipe compare`: rank configs by their evaluation, averaged over seeds."""

import csv
import io
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from rlpipe.cli.selection import readable_runs
from rlpipe.config.compose import compose
from rlpipe.config.scores import AUTO
from rlpipe.errors import UserError, suggest
from rlpipe.prepare.request import Request
from rlpipe.runs.files import write_bytes
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import Study
from rlpipe.runs.verdict import FAILED
from rlpipe.search.report import analyze_study
from rlpipe.tracking.comparison import Curves, draw, read_curves
from rlpipe.tracking.plots import headline_keys
from rlpipe.tracking.ranking import Group, Ranking, rank, rank_folder, summarize, with_interval
from rlpipe.tracking.report import LAST_SHARE, SCORE, TESTS, RunReport

log = logging.getLogger(__name__)

Results = dict[str, tuple[float, float]]  # mean and interval, by metric
NARROWEST = 120  # columns that the table may take, however narrow the terminal


def run(request: Request) -> int:
    """Print the ranking, and write compare.csv and compare.png."""
    place, folders = readable_runs(request)
    curves = _read_runs(folders)
    asked, runs = compose(request.trials[0], request.sources).compare, list(curves)
    _require_metric(asked.metric, runs)
    if asked.metric == asked.direction == AUTO:
        ranking, study = rank_folder(runs, Study.at(place))
    else:
        ranking, study = rank(runs, asked.metric, asked.direction), None
    keys = headline_keys(curves.values())
    for repeat, counted in ranking.repeats.items():
        cause = f"it has the config and the seed of {counted.folder.path}"
        log.warning(f"Leaving out {repeat.folder.path}: {cause}.")
    tested = list(dict.fromkeys(key for run in runs for key in run.scores if key.startswith(TESTS)))
    shown = list(dict.fromkeys([ranking.metric, SCORE, *tested[:1], *keys]))
    results = [_results(group, keys, [*shown, *tested], curves) for group in ranking.groups]
    table, plot = _write(
        place,
        {"compare.csv": _csv(ranking, results), "compare.png": draw(ranking, keys, curves)},
    )
    files = f"Table: {table}\nCurves: {plot}"
    if study:
        tables, figure = analyze_study(study)
        (history,) = _write(study.path, {"study.png": figure})
        print(f"{tables}\n\nHistory and importance: {history}\n{files}")
        return 0
    columns = (
        "eval/* is each run's final or latest evaluation. The other columns are means\n"
        f"over the last {LAST_SHARE:.0%} of training. All have 95% intervals over seeds.\n{files}"
    )
    failures = [f"{run.name} {run.verdict}" for run in runs if run.verdict.startswith(FAILED)]
    parts = _table(ranking, results, shown), "\n".join(failures), ranking.verdict
    print(*filter(None, parts), f"{ranking.basis}\n{columns}", sep="\n\n")
    return 0


def _read_runs(folders: list[RunFolder]) -> dict[RunReport, Curves]:
    """The runs that have results, with their learning curves. The others get a warning."""
    curves = {}
    for folder in folders:
        try:
            report = RunReport(folder)
            if report.step is not None:
                curves[report] = read_curves(report)
            else:
                log.warning(f"Leaving out {folder.path}: it has logged no iteration.")
        except (UserError, OSError) as error:
            log.warning(f"Leaving out {folder.path}: {error}")
    if not curves:
        raise UserError("None of these runs has logged an iteration yet.")
    return curves


def _require_metric(metric: str, runs: list[RunReport]) -> None:
    if metric != AUTO and all(run.result(metric) is None for run in runs):
        known = {key for run in runs for key in (*run.scores, *(run.last_row or {}))}
        raise UserError(f"compare.metric={metric}: no run has logged it. {suggest(metric, known)}")


def _results(
    group: Group, keys: list[str], shown: list[str], curves: dict[RunReport, Curves]
) -> Results:
    seeds = [curves[run] for run in group.runs]
    trained = {key: summarize([seed[key].final for seed in seeds if key in seed]) for key in keys}
    more = [*shown, *(f"eval/{key[5:]}" for key in keys if key.startswith("task/"))]
    return trained | {key: group.summary(key) for key in more if key not in trained}


def _counts(group: Group) -> list[int]:
    return [len(group.runs), group.finished, min(run.step or 0 for run in group.runs)]


def _table(ranking: Ranking, results: list[Results], keys: list[str]) -> str:
    """The ranking with one line per config. Metrics that do not fit are only in the CSV."""
    width = max(NARROWEST, shutil.get_terminal_size().columns)
    for shown in range(len(keys), 0, -1):
        rows = [
            [place, " ".join(group.short_label.split()), *_counts(group)]
            + [with_interval(*result[key]) for key in keys[:shown]]
            for place, group, result in zip(ranking.places, ranking.groups, results, strict=True)
        ]
        headers = ["#", "config", "seeds", "finished", "steps", *keys[:shown]]
        text = tabulate(rows, headers, disable_numparse=True)
        if len(text.splitlines()[1]) <= width:
            break
    return f"{text}\nOnly in compare.csv: {', '.join(keys[shown:])}" if keys[shown:] else text


def _csv(ranking: Ranking, results: list[Results]) -> bytes:
    """The content of compare.csv. No text cell starts like a spreadsheet formula."""
    columns = [column for key in results[0] for column in (key, f"{key} ci95")]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["config", "seeds", "finished", "steps", *columns, "rank"])
    for place, group, result in zip(ranking.places, ranking.groups, results, strict=True):
        numbers = [x if np.isfinite(x) else "" for pair in result.values() for x in pair]
        writer.writerow([group.label, *_counts(group), *numbers, place])
    return text.getvalue().encode(errors="replace")


def _write(place: Path, contents: dict[str, bytes]) -> list[Path]:
    """Write files into `place`, or into a temporary folder if that fails. Returns the paths."""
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
