"""The stored format of a study: study.json, and the status.json of each trial's runs.

study.json holds the search space and settings. A run's status.json has `trial` (its number, seed
index and parameters), `reports` (its score at each check so far) and finally `outcome`. The outcome
never changes, so training a pruned run further does not change the study.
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
    """The content of study.json."""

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
        """The trial's value for each key of the search space."""
        return self.runs[min(self.runs)][1]["trial"]["params"]

    @property
    def name(self) -> str:
        """The trial's label, as in `#7 lr=0.001 epochs=4`."""
        return trial_name(self.number, self.params)

    @property
    def outcomes(self) -> dict[int, dict[str, Any]]:
        """The outcome of each of the trial's runs that has ended, by seed index."""
        return {seed: s["outcome"] for seed, (_, s) in self.runs.items() if s.get("outcome")}

    @property
    def state(self) -> TrialState:
        """The trial's state: failed or pruned if any seed is, and finished once all are."""
        states = [outcome["state"] for outcome in self.outcomes.values()]
        if "failed" in states or "pruned" in states:
            return "failed" if "failed" in states else "pruned"
        return "finished" if len(states) == self.seeds else "unfinished"

    @property
    def reports(self) -> dict[int, float]:
        """The first seed's score at each pruning check. Checks are numbered from 1."""
        reports = self.runs[0][1].get("reports", {}) if 0 in self.runs else {}
        return dict(sorted((int(check), value) for check, value in reports.items()))

    @property
    def value(self) -> float | None:
        """The mean score over the seeds, or a pruned trial's last score, or else None."""
        if self.state not in ("finished", "pruned"):
            return None
        return fmean(outcome["value"] for outcome in self.outcomes.values())

    @property
    def steps(self) -> int:
        """The environment steps of all the trial's runs together."""
        return sum((status.get("outcome") or status)["step"] for _, status in self.runs.values())

    def seeds_to_run(self) -> list[int]:
        """The seed indices that may run now. Seed 0 runs alone first, as it may be pruned."""
        left = [seed for seed in range(self.seeds) if seed not in self.outcomes]
        return (left[:1] if 0 in left else left) if self.state == "unfinished" else []


@dataclass(frozen=True)
class Study:
    """A study's folder, and the content of its study.json."""

    path: Path
    record: Record

    @classmethod
    def at(cls, path: Path) -> "Study | None":
        """Open the study in a folder. None if the folder holds no study."""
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
        """The folder of one seed of a trial."""
        suffix = f"-seed-{seed}" if seed else ""
        return RunFolder(self.path / f"trial-{number:03d}{suffix}")

    def trials(self) -> list[StudyTrial]:
        """Read the trials from their folders, ordered by number."""
        found: dict[int, dict[int, Any]] = defaultdict(dict)
        for folder in map(RunFolder, self.path.glob("trial-*")):
            with contextlib.suppress(UserError):  # the run was killed before it had a status
                trial = (status := folder.status()).get("trial")
                if trial and self.folder(trial["number"], trial["seed"]).path == folder.path:
                    found[trial["number"]][trial["seed"]] = folder, status
        seeds = self.record.search.seeds
        return [StudyTrial(number, found[number], seeds) for number in sorted(found)]

    def ranked(self, trials: list[StudyTrial]) -> list[StudyTrial]:
        """The trials that have ended, best first: finished, pruned late, pruned early, failed."""
        sign = -1 if self.record.search.direction == "maximize" else 1

        def order(trial: StudyTrial) -> tuple[float, ...]:
            stage = ("finished", "pruned", "failed").index(trial.state)
            checks_passed = len(trial.reports) if trial.state == "pruned" else 0
            return stage, -checks_passed, sign * (trial.value or 0)

        return sorted((trial for trial in trials if trial.state != "unfinished"), key=order)

    def winner(self, trials: list[StudyTrial]) -> StudyTrial | None:
        """The best finished trial, if there is one."""
        return next((trial for trial in self.ranked(trials) if trial.state == "finished"), None)


def trial_name(number: int, params: Params) -> str:
    """A trial's label, as in `#7 lr=0.001 epochs=4`."""
    return f"#{number} {brief_label(params, list(params))}"
