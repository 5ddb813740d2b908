"""`rlpipe status`: the state of each run."""

import shlex
import shutil
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from rlpipe.cli.selection import all_runs, damage_note
from rlpipe.config.schema import Config
from rlpipe.config.sections.search import as_overrides
from rlpipe.diagnose.incidents import list_incidents
from rlpipe.launch.slurm.queue import ENDED, job_state, job_states
from rlpipe.prepare.request import Request
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import Study, StudyTrial
from rlpipe.runs.verdict import brief_verdict
from rlpipe.tracking.ranking import leads

COLUMNS = (
    "run",
    "name",
    "state",
    "step",
    "return",
    "verdict",
    "restarts",
    "last incident",
    "tags",
    "notes",
)
IF_USED = ("name", "verdict", "tags", "notes")
NOTES_WIDTH = 60


def run(request: Request) -> int:
    """Print the table. Damaged runs are in it too, and are no error."""
    if study := Study.at(Path(request.exp_dir or "outputs").expanduser()):
        print(study_table(study, study.trials()))
    else:
        print(status_table(all_runs(request)[1]))
    return 0


def study_table(study: Study, trials: list[StudyTrial]) -> str:
    """A row for each trial, and below them the cause of each failure, and the winner."""
    search, keys, rows, remarks = study.record.search, list(study.record.space), [], []
    on_slurm = any(s["slurm_job"] for t in trials if t.seeds_to_run() for _, s in t.runs.values())
    jobs = job_states() if on_slurm and shutil.which("squeue") else {}
    for trial in trials:
        folder, _ = trial.runs[max(trial.runs)]
        state = _state(folder, job_state(folder, jobs)) if trial.seeds_to_run() else trial.state
        state = "waiting" if (state, trial.state) == ("finished", "unfinished") else state
        score = trial.value if trial.state != "unfinished" else [None, *trial.reports.values()][-1]
        cells = [state, f"{trial.steps:,}", "" if score is None else f"{score:.4g}"]
        rows.append([study.folder(trial.number).path.name, *cells, *map(trial.params.get, keys)])
        remarks += [
            f"{run.path.name}: {text}" for run, _ in trial.runs.values() for text in _remarks(run)
        ]
    counts = ", ".join(f"{n} {state}" for state, n in Counter(t.state for t in trials).items())
    lines = [
        tabulate(rows, ["trial", "state", "steps", search.metric, *keys], disable_numparse=True),
        *remarks,
        f"\nStudy: {len(trials)} of {search.trials} trials ({counts or 'none begun'}) in "
        f"{sum(trial.steps for trial in trials):,} steps, to {search.direction} {search.metric}"
        + f", the mean of {search.seeds} seeds" * (search.seeds > 1)
        + ".",
    ]
    if winner := study.winner(trials):
        values = shlex.join(as_overrides(study.record.space, winner.params))
        lines.append(
            f"Best: {study.folder(winner.number).path.name}, with {winner.value:.4g}: {values}"
        )
        if not _has_clear_lead(study, trials):
            lines.append("Its lead may be noise: train it and its rivals again with other seeds.")
    return "\n".join(lines)


def _has_clear_lead(study: Study, trials: list[StudyTrial]) -> bool:
    finished = [trial for trial in study.ranked(trials) if trial.state == "finished"]
    results = [[outcome["value"] for outcome in trial.outcomes.values()] for trial in finished]
    return leads(results, -1 if study.record.search.direction == "minimize" else 1)


def status_table(folders: Sequence[RunFolder], never_started: Sequence[str] = ()) -> str:
    """A row for each run, and below them the cause of each failure and damage."""
    faults = {folder: recovery.why_unreadable(folder) for folder in folders}
    on_slurm = any(not fault and folder.status()["slurm_job"] for folder, fault in faults.items())
    jobs = job_states() if on_slurm and shutil.which("squeue") else {}
    rows, remarks = [], []
    for folder, fault in faults.items():
        row = {"run": folder.path.name, "state": "damaged"} if fault else _row(folder, jobs)
        rows.append(row)
        remarks += [f"{row['run']}: {text}" for text in ([fault] if fault else _remarks(folder))]
    if len(rows) == 1 and len(rows[0].get("notes", "")) > NOTES_WIDTH:
        remarks.append(f"Notes: {rows[0].pop('notes')}")
    for row in rows:
        row["notes"] = textwrap.shorten(row.get("notes", ""), NOTES_WIDTH, placeholder=" ...")
    rows += [{"run": name, "state": "failed", "step": "not started"} for name in never_started]
    shown = [key for key in COLUMNS if key not in IF_USED or any(row.get(key) for row in rows)]
    cells = [[row.get(key, "") for key in shown] for row in rows]
    return "\n".join([tabulate(cells, shown, disable_numparse=True), *remarks])


def _row(folder: RunFolder, jobs: dict[str, str]) -> dict[str, str]:
    status, config, incidents = folder.status(), folder.config(), list_incidents(folder)
    scored = status["state"] == "finished" and "final_return" in status
    last = incidents[-1][1] if incidents else None
    return {
        "run": status.get("name") or folder.path.name,
        "name": config.name or "",
        "state": _state(folder, job_state(folder, jobs)) + ", damaged" * bool(_damage(folder)),
        "step": f"{status['step']:,} ({min(1, status['step'] / config.steps):.0%})",
        "return": f"{status['final_return']:.4g}" if scored else "",
        "verdict": brief_verdict(status) if scored else "",
        "restarts": str(status["restarts"]),
        "last incident": f"{last['kind']}: {last['source'][:60]}" if last else "",
        "tags": _tags(config),
        "notes": config.notes or "",
    }


def _tags(config: Config) -> str:
    tags = config.tags if isinstance(config.tags, dict) else dict.fromkeys(config.tags, "")
    return ", ".join(f"{key}={value}" if value else key for key, value in tags.items())


def _remarks(folder: RunFolder) -> list[str]:
    status = folder.status()
    failed = status["state"] == "failed" and status.get("error")
    return [
        *([status["error"]] if failed else []),
        *(_damage(folder) if folder.holds_run() else []),
    ]


def _damage(folder: RunFolder) -> list[str]:
    """Only what shows without reading the checkpoints."""
    status, found = folder.status(), [note] if (note := damage_note(folder)) else []
    has_saved = status["state"] == "finished" or "saved_step" in status
    if has_saved and not checkpoints.steps_in(folder.checkpoints):
        found.append("its checkpoints are missing, so it cannot be resumed or evaluated.")
    return found


def _state(folder: RunFolder, job: str | None) -> str:
    """status.json is only as fresh as the last process that could write it."""
    status = folder.status()
    if status["state"] in ("finished", "failed", "pruned"):
        return status["state"]
    if job:
        stage = "interrupted" if job in ENDED else "running" if job == "RUNNING" else "queued"
        return f"{stage} (job {status['slurm_job']} {job})"
    if folder.is_live():
        return "running"
    if status["state"] == "running":
        return "interrupted (killed)"
    return "interrupted" if status.get("started") else "waiting"
