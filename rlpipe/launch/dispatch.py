"""From trials to running jobs: which need to run at all, and where."""

import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from rlpipe.config.changes import labels, training_values
from rlpipe.errors import UserError
from rlpipe.launch import slurm
from rlpipe.launch.local import run_trials
from rlpipe.launch.prepare import planned, prepare
from rlpipe.launch.queue import queued_state
from rlpipe.launch.sweep import Trial, sweep_id
from rlpipe.runs.folder import Busy, find_runs


def dispatch(trials: list[Trial]) -> int | None:
    """Run or submit what is neither finished nor live. Gives the signal that stopped it, if any."""
    launcher, first = trials[0].config.launcher, trials[0]
    if any(trial.config.launcher != launcher for trial in trials):
        raise UserError("launcher.* cannot be swept: all trials of a command share one launcher.")
    home = first.folder.path.parent if first.name else first.folder.path
    if launcher.dry_run:
        with planned(first.config):
            print(slurm.script(launcher, home / "slurm", len(trials)))
        return None
    if launcher.kind == "slurm":
        slurm.require_slurm(home / "slurm")
    with ExitStack() as stack:
        for path in sorted({_claim(trial) for trial in trials}):
            stack.enter_context(
                FileLock(path / ".submit.lock")
            )  # two commands must not both submit
        ready = [trial.folder for trial in trials if _make_ready(trial, len(trials) > 1)]
        if first.name:
            _name_trials(trials)
        if ready and launcher.kind == "slurm":
            slurm.preflight(ready)
            slurm.submit(ready, launcher, home / "slurm")
    if launcher.kind == "local":
        return run_trials(ready, ready[0].launch_config()) if ready else None
    queued = [t.folder for t in trials if t.folder.holds_run() and queued_state(t.folder)]
    if queued and launcher.wait:
        slurm.wait(queued)
    return None


def _claim(trial: Trial) -> Path:
    """Make the folder in which the trial's submission is locked."""
    trial.folder.require_room()
    path = trial.folder.path.parent if trial.name else trial.folder.path
    try:
        path.mkdir(parents=True, exist_ok=True)
        if trial.name and not (path / ".sweep").exists():
            (path / ".sweep").write_text(uuid.uuid4().hex)
    except OSError as error:
        raise UserError(f"exp_dir: cannot write to {path}: {error.strerror}.") from None
    return path


def _make_ready(trial: Trial, among_others: bool) -> bool:
    folder = trial.folder
    if folder.holds_run() and (state := queued_state(folder)):
        print(f"{folder.path.name} is already {state} as job {folder.status()['slurm_job']}.")
        return False
    try:
        with folder.locked(wait_s=0.2):
            if not prepare(trial.config, folder):
                return False
            folder.update_status(state="interrupted", slurm_job=None, refused=False)
            return True
    except Busy:
        if not trial.name:
            raise
        print(f"{folder.path.name} is live in another process, and is left alone.")
    except UserError as error:
        if not among_others:
            raise
        print(f"Error in the trial {trial.name}: {error}", file=sys.stderr)
    return False


def _name_trials(trials: list[Trial]) -> None:
    """By what differs among all the runs in a sweep's folder, those of earlier commands too."""
    own = {trial.folder.path: trial.name for trial in trials}
    for sweep in {path.parent for path in own}:
        runs = find_runs(sweep)
        names = labels([training_values(run.config()) for run in runs])
        for run, name in zip(runs, names, strict=True):
            unique = name if name and names.count(name) == 1 else own.get(run.path)
            run.update_status(sweep=sweep_id(sweep), name=unique or run.status().get("name"))
