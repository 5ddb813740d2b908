"""Asking Slurm about a run's job. `squeue` is enough: not every cluster has `sacct`."""

import shutil
import subprocess
import time

from rlpipe.errors import RunFailed
from rlpipe.runs.folder import RunFolder

JOB_NAME = "rlpipe"
ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE"),
)


def ask_slurm(command: list[str], tries: int = 1) -> str:
    """A busy controller often fails one call and answers the next."""
    for attempt in range(tries):
        time.sleep(2 * attempt)
        answer = subprocess.run(command, capture_output=True, text=True)
        if not answer.returncode:
            return answer.stdout
    raise RunFailed(f"Slurm does not answer {command[0]}: {answer.stderr.strip()}")


def job_states(tries: int = 1) -> dict[str, str]:
    """The state of each rlpipe job that Slurm still remembers, by its id."""
    command = ["squeue", "--me", "--array", "--noheader", "--states=all", f"--name={JOB_NAME}"]
    listing = ask_slurm([*command, "--format=%i %T"], tries)
    return dict(line.split() for line in listing.splitlines())


def job_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    status = folder.status()
    if not status["slurm_job"] or status["path"] != str(folder.path) or not shutil.which("squeue"):
        return None
    return (job_states() if states is None else states).get(status["slurm_job"])


def queued_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    """The job's state, if it is still waiting or running."""
    state = job_state(folder, states)
    return None if state in ENDED else state
