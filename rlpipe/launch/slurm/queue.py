"""Querying Slurm for a run's job. Only `squeue` is used, since some clusters lack `sacct`."""

import math
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass, field

from rlpipe.errors import RunFailed
from rlpipe.runs.folder import RunFolder

JOB_NAME = "rlpipe"
ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE"),
)
FRESH_S = 30  # how long the output of squeue is reused
# Prefixes of the variables with which users filter and format the output of Slurm's commands.
DISPLAY_VARIABLES = ("SQUEUE_", "SINFO_", "SCONTROL_")


@dataclass
class _Listing:
    """The latest output of squeue, and its time."""

    states: dict[str, str] = field(default_factory=dict)
    taken: float = -math.inf
    covers: set[str] = field(default_factory=set)  # jobs and arrays submitted before that time


_latest = _Listing()


def ask_slurm(command: list[str], tries: int = 1) -> str:
    """Run a Slurm command and return its output. `tries` allows for a busy controller."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(DISPLAY_VARIABLES)}
    if "SBATCH_CLUSTERS" in environment:  # look where sbatch submits
        environment["SLURM_CLUSTERS"] = environment["SBATCH_CLUSTERS"]
    for attempt in range(tries):
        time.sleep(2 * attempt)
        answer = subprocess.run(command, env=environment, capture_output=True, text=True)
        if not answer.returncode:
            return answer.stdout
    raise RunFailed(f"Slurm does not answer {command[0]}: {answer.stderr.strip()}")


def job_states(tries: int = 1) -> dict[str, str]:
    """The present state of each rlpipe job that Slurm remembers, by its id."""
    # --all includes hidden partitions.
    command = ["squeue", "--me", "--all", "--array", "--states=all", f"--name={JOB_NAME}"]
    listing = ask_slurm([*command, "--noheader", "--format=%i %T"], tries)
    # Other lines name a cluster, or come from a site's wrapper.
    _latest.states = dict(re.findall(r"^(\d\S*) ([A-Z_]+)$", listing, re.MULTILINE))
    _latest.taken = time.monotonic()
    return _latest.states


def job_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    """The state of the run's job, by `states` or else by a recent listing. None if it has none."""
    status = folder.status()
    job = status["slurm_job"]
    if not job or status["path"] != str(folder.path) or not shutil.which("squeue"):
        return None
    return _recent_state(job) if states is None else states.get(job)


def queued_state(folder: RunFolder, states: dict[str, str] | None = None) -> str | None:
    """The job's state, if it is still waiting or running."""
    state = job_state(folder, states)
    return None if state in ENDED else state


def _recent_state(job: str) -> str | None:
    """A job's state from a cached listing, refreshed if it is old or may predate the job.

    A new job that was mistaken for an ended one would be submitted twice.
    """
    array = job.partition("_")[0]
    unknown = job not in _latest.states and array not in _latest.covers
    if unknown or time.monotonic() - _latest.taken > FRESH_S:
        job_states(tries=2)
    _latest.covers.add(array)
    return _latest.states.get(job)
