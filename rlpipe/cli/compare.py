"""`rlpipe compare`: rank configs by their evaluation, averaged over seeds."""

import csv
import io
import logging
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from rlpipe.cli.selection import readable_runs
from rlpipe.config.compose import compose
from rlpipe.config.schema import Compare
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
MIN_TABLE_WIDTH = 120  # characters that the table may take, however narrow the terminal


def run(request: Request) -> int:
    """Print the ranking, and write it as tables and figures."""
    place, folders = readable_runs(request)
    asked = compose(request.trials[0], request.sources).compare
    runs = list(curves := _read_runs(folders, asked))
    _require_metric(asked.metric, runs)
    for key in (key for key in asked.curves if not any(key in own for own in curves.values())):
        known = {name for run in runs for row in run.rows() for name in row}
        raise UserError(f"compare.curves: no run has logged {key}. {suggest(key, known)}")
    if asked.metric == asked.direction == AUTO:
        ranking, study = rank_folder(runs, Study.at(place))
    else:
        ranking, study = rank(runs, asked.metric, asked.direction), None
    keys = list(dict.fromkeys([*headline_keys(curves.values()), *asked.curves]))
    for repeat, counted in ranking.repeats.items():
        cause = f"it has the config and the seed of {counted.folder.path}"
        log.warning(f"Leaving out {repeat.folder.path}: {cause}.")
    tested = list(dict.fromkeys(key for run in runs for key in run.scores if key.startswith(TESTS)))
    shown = list(dict.fromkeys([ranking.metric, SCORE, *tested[:1], *keys]))
    results = [_results(group, keys, [*shown, *tested], curves) for group in ranking.groups]
    contents = {"csv": _csv(ranking, results), **_typeset(ranking, results, shown)}
    contents |= draw(ranking, keys, curves, asked)
    table, _, _, plot, *_ = _write(place, {f"compare.{end}": it for end, it in contents.items()})
    files = f"Table: {table}\nCurves: {plot}\nBeside them are the same as .md, .tex, .pdf and .svg."
    if study:
        tables, figure = analyze_study(study)
        (history,) = _write(study.path, {"study.png": figure})
        print(f"{tables}\n\nHistory and importance: {history}\n{files}")
        return 0
    single = "" if all(group.runs[1:] for group in ranking.groups) else " One seed has none."
    columns = (
        "eval/* is each run's final or latest evaluation. The other columns are means\n"
        f"over the last {LAST_SHARE:.0%} of training. All have 95% intervals over seeds.{single}"
        f"\n{files}"
    )
    failures = [f"{run.name} {run.verdict}" for run in runs if run.verdict.startswith(FAILED)]
    parts = _table(ranking, results, shown), "\n".join(failures), ranking.verdict, ranking.odds
    print(*filter(None, parts), f"{ranking.basis}\n{columns}", sep="\n\n")
    return 0


def _read_runs(folders: list[RunFolder], asked: Compare) -> dict[RunReport, Curves]:
    """The runs that have results, with their learning curves. The others get a warning."""
    curves = {}
    for folder in folders:
        try:
            report = RunReport(folder)
            if report.step is not None:
                curves[report] = read_curves(report, asked.curves, asked.against)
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
    """A config's mean and interval over its seeds, for each training and evaluation metric."""
    seeds = [curves[run] for run in group.runs]
    logged = [key for key in keys if not key.startswith("eval/")]
    trained = {key: summarize([seed[key].final for seed in seeds if key in seed]) for key in logged}
    more = [*shown, *(f"eval/{key[5:]}" for key in keys if key.startswith("task/"))]
    return trained | {key: group.summary(key) for key in more if key not in trained}


def _counts(group: Group) -> list[int]:
    """The numbers of seeds and of finished seeds, and the fewest steps that a seed has trained."""
    return [len(group.runs), group.finished, min(run.step or 0 for run in group.runs)]


def _table(ranking: Ranking, results: list[Results], keys: list[str]) -> str:
    """The ranking with one line per config. Metrics that do not fit are only in the CSV."""
    width = max(MIN_TABLE_WIDTH, shutil.get_terminal_size().columns)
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


def _typeset(ranking: Ranking, results: list[Results], keys: list[str]) -> dict[str, bytes]:
    """The table in Markdown and in LaTeX, with each label as plain text."""
    rows = [["config", "seeds", *keys]]
    for group, result in zip(ranking.groups, results, strict=True):
        numbers = [with_interval(*result[key]) for key in keys]
        rows.append([" ".join(group.label.split()), str(len(group.runs)), *numbers])
    head, *body = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in rows]
    markdown = tabulate(body, head, "pipe", disable_numparse=True)
    latex = tabulate(rows[1:], rows[0], "latex_booktabs", disable_numparse=True)
    latex = latex.replace("±", r"$\pm$").replace(" [", " {}[")  # after \\, [ would begin a length
    return {
        "md": f"{markdown}\n".encode(errors="replace"),
        "tex": f"{latex}\n".encode(errors="replace"),
    }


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
