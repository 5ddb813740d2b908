"""`rlpipe status`: the state of each run."""

import shutil
from collections.abc import Sequence

from tabulate import tabulate

from rlpipe.cli.request import Request
from rlpipe.diagnose.incidents import list_incidents
from rlpipe.launch.queue import ENDED, job_state, job_states
from rlpipe.runs.folder import RunFolder


def run(request: Request) -> int:
    print(status_table(request.runs()[1]))
    return 0


def status_table(folders: Sequence[RunFolder], never_started: Sequence[str] = ()) -> str:
    on_slurm = any(folder.status()["slurm_job"] for folder in folders) and shutil.which("squeue")
    jobs = job_states() if on_slurm else {}
    rows, errors = [], []
    for folder in folders:
        status, incidents = folder.status(), list_incidents(folder)
        name, total = status.get("name") or folder.path.name, folder.config().steps
        scored = status["state"] == "finished" and "final_return" in status
        last = incidents[-1][1] if incidents else None
        rows.append(
            [
                name,
                _state(folder, job_state(folder, jobs)),
                f"{status['step']:,} ({min(1, status['step'] / total):.0%})",
                f"{status['final_return']:.4g}" if scored else "",
                status["restarts"],
                f"{last['kind']}: {last['source'][:60]}" if last else "",
            ]
        )
        if status["state"] == "failed" and status.get("error"):
            errors.append(f"{name}: {status['error']}")
    rows += [[name, "failed", "not started", "", "", ""] for name in never_started]
    headers = ["run", "state", "step", "return", "restarts", "last incident"]
    return "\n".join([tabulate(rows, headers, disable_numparse=True), *errors])


def _state(folder: RunFolder, job: str | None) -> str:
    """status.json is only as fresh as the last process that could write it."""
    status = folder.status()
    if status["state"] in ("finished", "failed"):
        return status["state"]
    if job:
        stage = "interrupted" if job in ENDED else "running" if job == "RUNNING" else "queued"
        return f"{stage} (job {status['slurm_job']} {job})"
    if folder.is_live():
        return "running"
    if status["state"] == "running":
        return "interrupted (killed)"
    return "interrupted" if status.get("started") else "waiting"
