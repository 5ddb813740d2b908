"""Asking Slurm about a run's job. `squeue` is enough: not every cluster has `sacct`."""

import shutil
import subprocess

from rlpipe.errors import RunFailed
from rlpipe.runs.folder import RunFolder

JOB_NAME = "rlpipe"
ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE"),
)


def job_states() -> dict[str, str]:
    """The state of each rlpipe job that Slurm still remembers, by its id."""
    command = ["squeue", "--me", "--array", "--noheader", "--states=all", f"--name={JOB_NAME}"]
    answer = subprocess.run([*command, "--format=%i %T"], capture_output=True, text=True)
    if answer.returncode:
        raise RunFailed(f"Slurm does not answer: {answer.stderr.strip()}")
    return dict(line.split() for line in answer.stdout.splitlines())


def job_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    status = folder.status()
    if not status["slurm_job"] or status["path"] != str(folder.path) or not shutil.which("squeue"):
        return None
    return (job_states() if states is None else states).get(status["slurm_job"])


def queued_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    """The job's state, if it is still waiting or running."""
    state = job_state(folder, states)
    return None if state in ENDED else state
