"""The current state of stored runs, from status.json, the run's lock and Slurm's queue."""

import contextlib
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.slurm.queue import ENDED, job_state, job_states, queued_state
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import RunFolder
from rlpipe.tracking.report import RunReport

log = logging.getLogger(__name__)

Status = Mapping[str, Any]


def jobs_of(statuses: Sequence[Status]) -> dict[str, str]:
    """The state of each Slurm job by its id. Slurm is asked only if one of the runs has a job."""
    on_slurm = any(status["slurm_job"] for status in statuses)
    return job_states() if on_slurm and shutil.which("squeue") else {}


def current_state(folder: RunFolder, status: Status, jobs: dict[str, str]) -> str:
    """The state to show for a run. status.json alone cannot tell that its process was killed."""
    if status["state"] in ("finished", "failed", "pruned"):
        return status["state"]
    if job := job_state(folder, jobs):
        stage = "interrupted" if job in ENDED else "running" if job == "RUNNING" else "queued"
        return f"{stage} (job {status['slurm_job']} {job})"
    if folder.is_live():
        return "running"
    if status["state"] == "running":
        return "interrupted (killed)"
    return "interrupted" if status.get("started") else "waiting"


def failure_notes(status: Status) -> list[str]:
    """The error message of a failed run, or no message."""
    return [status["error"]] if status["state"] == "failed" and status.get("error") else []


def damage_notes(folder: RunFolder, status: Status) -> list[str]:
    """A message for each kind of damage that shows without verifying the checkpoints."""
    notes = [note] if (note := recovery.damage_note(folder)) else []
    has_saved = status["state"] == "finished" or "saved_step" in status
    if has_saved and not checkpoints.steps_in(folder.checkpoints):
        notes.append("its checkpoints are missing, so it cannot be resumed or evaluated.")
    return notes


def reports_to_sync(folders: Sequence[RunFolder]) -> Iterator[RunReport]:
    """The reports of the runs that have begun. An unreadable run is skipped with a warning."""
    for folder in folders:
        try:
            with contextlib.suppress(OSError):  # a read-only copy keeps its original's identity
                folder.adopt()
            report = RunReport(folder, _may_be_alive(folder))
            if report.has_begun:
                yield report
        except (UserError, OSError) as error:
            log.warning(f"Leaving out {folder.path}: {error}")


def _may_be_alive(folder: RunFolder) -> bool:
    """False if status.json says "running" and no process or job is known to work on the run.

    If Slurm cannot be asked, a run with a job counts as alive.
    """
    status = folder.status()
    if status["state"] != "running" or folder.is_live():
        return True
    try:
        return bool(status["slurm_job"] and (not shutil.which("squeue") or queued_state(folder)))
    except RunFailed:
        return True
