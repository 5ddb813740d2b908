"""A study's folder: study.json says what is searched, and the runs' folders hold all the rest.

A run's status.json has `trial`, with its number, its place among the seeds and its parameters;
`reports`, its score at each check so far; and in the end `outcome`. That never changes again, so
training a pruned run further by hand does not rewrite the study.
"""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from rlpipe.config import migrate
from rlpipe.config.changes import brief_label
from rlpipe.config.sections.search import Params, Search, Space
from rlpipe.errors import UserError
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.migrations import migrate_study

FILE, BEST, FORMAT = "study.json", "best.yaml", 2
TrialState = Literal["unfinished", "finished", "pruned", "failed"]


class Record(BaseModel):
    """study.json."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int = FORMAT
    config_format: int = migrate.FORMAT  # of `search` and `values`
    first_format: int = migrate.FORMAT  # of the config that the study began with
    search: Search
    space: Space
    reference: Params  # one point of the space, and the training config that it gives
    values: dict[str, Any]


@dataclass(frozen=True)
class StudyTrial:
    """One point of the space, with the folder and status of each seed's run."""

    number: int
    runs: dict[int, tuple[RunFolder, dict[str, Any]]]
    seeds: int

    @property
    def params(self) -> Params:
        """Its value of each key of the space."""
        return self.runs[min(self.runs)][1]["trial"]["params"]

    @property
    def name(self) -> str:
        """As in `#7 lr=0.001 epochs=4`."""
        return trial_name(self.number, self.params)

    @property
    def outcomes(self) -> dict[int, dict[str, Any]]:
        """Of those of its runs that have ended."""
        return {seed: s["outcome"] for seed, (_, s) in self.runs.items() if s.get("outcome")}

    @property
    def state(self) -> TrialState:
        """It has finished once all of its seeds have."""
        states = [outcome["state"] for outcome in self.outcomes.values()]
        if "failed" in states or "pruned" in states:
            return "failed" if "failed" in states else "pruned"
        return "finished" if len(states) == self.seeds else "unfinished"

    @property
    def reports(self) -> dict[int, float]:
        """The first seed's score at each check, from 1 on."""
        reports = self.runs[0][1].get("reports", {}) if 0 in self.runs else {}
        return dict(sorted((int(check), value) for check, value in reports.items()))

    @property
    def value(self) -> float | None:
        """The mean over its seeds, or for a pruned trial its last score."""
        if self.state not in ("finished", "pruned"):
            return None
        return fmean(outcome["value"] for outcome in self.outcomes.values())

    @property
    def steps(self) -> int:
        """The environment steps that the study has spent on it."""
        return sum((status.get("outcome") or status)["step"] for _, status in self.runs.values())

    def seeds_to_run(self) -> list[int]:
        """The others wait for the first, which may be pruned."""
        left = [seed for seed in range(self.seeds) if seed not in self.outcomes]
        return (left[:1] if 0 in left else left) if self.state == "unfinished" else []


@dataclass(frozen=True)
class Study:
    """A study's folder, and what its study.json says."""

    path: Path
    record: Record

    @classmethod
    def at(cls, path: Path) -> "Study | None":
        """None for a folder that holds no study."""
        if not (path / FILE).is_file():
            return None
        try:
            record = Record.model_validate(migrate_study(json.loads((path / FILE).read_bytes())))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{path / FILE} is damaged, or from a newer rlpipe. The trials are intact: delete "
                "that file, and repeat the study's command."
            ) from None
        if record.format > FORMAT:
            raise UserError(f"{path} was written by a newer rlpipe. Upgrade to open it.")
        return cls(path.resolve(), record)

    def save(self) -> None:
        """Write study.json."""
        write_text(self.path / FILE, self.record.model_dump_json(indent=1))

    def folder(self, number: int, seed: int = 0) -> RunFolder:
        """Of a trial's run."""
        return RunFolder(self.path / (f"trial-{number:03d}" + f"-seed-{seed}" * bool(seed)))

    def trials(self) -> list[StudyTrial]:
        """As the folders show them now, in their order."""
        found: dict[int, dict[int, Any]] = defaultdict(dict)
        for folder in map(RunFolder, self.path.glob("trial-*")):
            with contextlib.suppress(UserError):  # killed before it had a status
                trial = (status := folder.status()).get("trial")
                if trial and self.folder(trial["number"], trial["seed"]).path == folder.path:
                    found[trial["number"]][trial["seed"]] = folder, status
        seeds = self.record.search.seeds
        return [StudyTrial(number, found[number], seeds) for number in sorted(found)]

    def ranked(self, trials: list[StudyTrial]) -> list[StudyTrial]:
        """Those that have ended, best first: finished, pruned late, pruned early, failed."""
        sign = -1 if self.record.search.direction == "maximize" else 1

        def badness(trial: StudyTrial) -> tuple[float, ...]:
            stage = ("finished", "pruned", "failed").index(trial.state)
            return stage, -len(trial.reports) * (stage == 1), sign * (trial.value or 0)

        return sorted((trial for trial in trials if trial.state != "unfinished"), key=badness)

    def winner(self, trials: list[StudyTrial]) -> StudyTrial | None:
        """The best of those that have finished."""
        return next((trial for trial in self.ranked(trials) if trial.state == "finished"), None)


def trial_name(number: int, params: Params) -> str:
    """As in `#7 lr=0.001 epochs=4`."""
    return f"#{number} {brief_label(params, list(params))}"
