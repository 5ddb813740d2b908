"""A read-only view of a run folder, for trackers and rankings.

Only an unreadable config or status raises an error. Any other damaged file is skipped.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any

from rlpipe.config.changes import training_values
from rlpipe.config.schema import Config
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.files import read_record
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import Row
from rlpipe.runs.provenance.ingredients import Ingredients, ingredients_of
from rlpipe.runs.verdict import brief_verdict, tests_of
from rlpipe.tracking.rows import last_row, ordered_rows

SCORE = "eval/return"
TESTS = "eval/tests/"  # the prefix of the figures of the final tests
LAST_SHARE = 0.1  # a training metric's result is its mean over this last share of the iterations
TIME = "perf/time"
LATEST_TIME = 2**32  # seconds since the epoch; a later time means a damaged row
FILES = (
    *("config.yaml", "evaluations/*.json", "*.png", "videos/*.mp4", "export/policy.*"),
    *("incidents/*/*.md", "incidents/*/*.json", "incidents/*/*.png", "incidents/*/*.mp4"),
)


class RunReport:
    """A snapshot of a run's folder. Each part is read when it is first used.

    `alive` tells whether a process or a job is working on the run, which status.json cannot know.
    """

    def __init__(self, folder: RunFolder, alive: bool = True) -> None:
        self.folder, self.status, self.config = folder, folder.status(), folder.config()
        killed = self.status["state"] == "running" and not alive
        self.state: str = "interrupted" if killed else self.status["state"]
        self.damaged: list[Path] = []  # the files that were asked for and could not be read
        self._results: dict[str, float | None] = {}

    @cached_property
    def launch(self) -> Config:
        """The config of the run's latest start or resume, which has its labels and trackers."""
        return self.folder.launch_config()

    @property
    def name(self) -> str:
        """The run's `name`, or else its folder's. A trial's name starts with the swept values."""
        given, trial = self.launch.name, self.status.get("name")
        if not (trial and self.status.get("sweep")):
            return given or self.folder.path.name
        return f"{trial} ({given})" if given and "name" not in self.swept else trial

    @property
    def swept(self) -> dict[str, Any]:
        """The keys that a trial's command swept, with this trial's values."""
        return self.status.get("swept") or {}

    @property
    def tags(self) -> dict[str, str]:
        """The user's tags. A bare word has the empty value."""
        tags = self.launch.tags
        return dict(tags) if isinstance(tags, dict) else dict.fromkeys(tags, "")

    @cached_property
    def params(self) -> dict[str, Any]:
        """The dotted config keys that decide what is learnt."""
        return training_values(self.config)

    @cached_property
    def ingredients(self) -> Ingredients:
        """Digests of the code, the model and the other policies that the run trained with."""
        return ingredients_of(self.folder)

    @cached_property
    def provenance(self) -> dict[str, str]:
        """The run's folder, host, devices, versions, commit and parent, as text."""
        facts = {"exp_dir": self.folder.path, "restarts": self.status["restarts"]}
        about = read_record(self.folder.provenance_file, versions=dict, host=str, devices=list)
        if about:
            facts |= {f"version.{name}": version for name, version in about["versions"].items()}
            facts |= {"host": about["host"], "devices": ", ".join(map(str, about["devices"]))}
            facts |= {"git_commit": about["git_commit"]} if about.get("git_commit") else {}
        elif self.folder.provenance_file.exists():
            self.damaged.append(self.folder.provenance_file)
        lineage = self.status.get("lineage") or {}
        facts |= {f"init_from.{key}": value for key, value in lineage.items()}
        return {key: str(value) for key, value in facts.items()}

    @cached_property
    def incidents(self) -> dict[str, str]:
        """The summary of each incident, by the name of its folder."""
        summaries = {}
        for file in sorted(self.folder.incidents.glob("*/incident.json")):
            record = read_record(file, summary=str)
            summaries[file.parent.name] = record["summary"] if record else "its record is damaged"
            self.damaged += [] if record else [file]
        return summaries

    @cached_property
    def failure(self) -> tuple[str, str] | None:
        """Why a failed run stopped, and the command to try next. None if it has not failed."""
        if self.state != "failed":
            return None
        files = self.folder.incidents.glob("*/incident.json")
        records = (read_record(file, summary=str, next=str, time=float) for file in files)
        latest = max(filter(None, records), key=lambda record: record["time"], default={})
        cause = self.status.get("error") or latest.get("summary") or "See its train.log."
        return str(cause), latest.get("next") or f"rlpipe {self.folder.resumption}"

    @cached_property
    def final(self) -> dict[str, Any] | None:
        """The record of the run's own final evaluation, never that of a later `rlpipe eval`."""
        record = final_evaluation(self.folder)
        return record if record and 0 <= record["step"] <= 2**53 else None

    @property
    def final_row(self) -> Row | None:
        """The final evaluation as a row of metrics, at the step that it was made at."""
        if self.final is None:
            return None
        scores = {
            f"eval/{key}": float(value)
            for key, value in self.final.items()
            if key not in ("format", "step", "episodes") and _is_number(value)
        }
        scores |= {
            f"{TESTS}{name}/{key}": float(value)
            for name, figures in tests_of(self.final).items()
            for key, value in figures.items()
            if key != "episodes" and _is_number(value)
        }
        return {"step": self.final["step"], **scores}

    @property
    def verdict(self) -> str:
        """A finished run's verdict with its causes, or an empty string."""
        return brief_verdict(self.final) if self.state == "finished" else ""

    @cached_property
    def scores(self) -> Row:
        """The latest evaluation: the final one, unless the run has been evaluated since."""
        latest = self.final_row or {"step": -1}
        if self.last_row and self.last_row["step"] > latest["step"]:
            for row in self.rows():
                if SCORE in row and row["step"] > latest["step"]:
                    latest = row
        return {key: value for key, value in latest.items() if key.startswith("eval/")}

    def result(self, metric: str) -> float | None:
        """The latest evaluation's score, or the mean of a metric over the end of training."""
        if metric.startswith("eval/"):
            return self.scores.get(metric)
        if metric not in self._results:
            values = [row[metric] for row in self.rows() if metric in row]
            self._results[metric] = final_mean(values) if values else None
        return self._results[metric]

    def rows(self) -> Iterator[Row]:
        """Iterate over the rows of metrics.jsonl whose steps increase."""
        return (row for row, _ in ordered_rows(self.folder.metrics_file))

    @cached_property
    def last_row(self) -> Row | None:
        """The latest row of metrics, or None if the run has not logged an iteration."""
        return last_row(self.folder.metrics_file)

    @property
    def step(self) -> int | None:
        """The step of the run's latest result, or None if it has no result."""
        last = self.last_row or self.final
        return int(last["step"]) if last else None

    @property
    def has_begun(self) -> bool:
        """Whether the run has results or has ended. Trackers get a run only from then on."""
        return self.step is not None or self.state in ("failed", "finished")

    def time_at(self, row: Row) -> float:
        """When a row's iteration ended, in seconds since the epoch; if unknown, `end_time`."""
        return _time_of(row) or self.end_time

    @cached_property
    def start_time(self) -> float:
        """When the first iteration began, in seconds since the epoch."""
        first = next(self.rows(), {})
        speed = first.get("perf/steps_per_s", 0)
        ended = _time_of(first) or self._written(self.folder.launch_file)
        return max(0, ended - (self.config.batch_steps / speed if speed > 0 else 0))

    @cached_property
    def end_time(self) -> float:
        """When the latest iteration ended, in seconds since the epoch."""
        ended = _time_of(self.last_row or {}) or self._written(self.folder.metrics_file)
        return max(ended, self.start_time)

    @cached_property
    def files(self) -> dict[str, tuple[int, float]]:
        """The size and modification time of each file to upload, by its relative path."""
        found = {}
        for file in sorted(file for glob in FILES for file in self.folder.path.glob(glob)):
            with contextlib.suppress(OSError):  # it may be replaced at this moment
                if file.name[0] != "." and file.is_file():
                    stat = file.stat()
                    found[str(file.relative_to(self.folder.path))] = stat.st_size, stat.st_mtime
        return found

    def _written(self, file: Path) -> float:
        return (file if file.exists() else self.folder.path).stat().st_mtime


def final_mean(values: Sequence[float]) -> float:
    """The mean of the last `LAST_SHARE` of a metric's values."""
    return float(mean(values[-max(1, round(LAST_SHARE * len(values))) :]))


def metrics_of(row: Row) -> Row:
    """A row without its step and its time, which trackers take as the axes of its metrics."""
    return {key: value for key, value in row.items() if key not in ("step", TIME)}


def only_tests(final_row: Row) -> Row:
    """A final evaluation's step and its tests' figures, which no row of metrics.jsonl has."""
    return {key: x for key, x in final_row.items() if key == "step" or key.startswith(TESTS)}


def _time_of(row: Row) -> float | None:
    """A row's time in seconds since the epoch, or None if it is missing or implausible."""
    return row[TIME] if 0 < row.get(TIME, 0) < LATEST_TIME else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
