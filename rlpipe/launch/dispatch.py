"""Preparing trials and starting them: side by side on this machine, or as jobs on Slurm."""

import logging
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from rlpipe.errors import UserError
from rlpipe.launch.local import run_trials
from rlpipe.launch.slurm import sbatch
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.launch.standby import dismiss_standby
from rlpipe.prepare.folder import planned, prepare
from rlpipe.prepare.trials import Trial, will_be_refused
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.tracking.destinations import require_trackers, sync_in_subprocess

log = logging.getLogger(__name__)


def prepare_trials(trials: list[Trial]) -> list[RunFolder]:
    """Prepare the trials that are neither finished nor live, and return their folders."""
    return [trial.folder for trial in trials if _prepare_trial(trial, len(trials) > 1)]


def dispatch(
    trials: list[Trial], prepare_all: Callable[[list[Trial]], list[RunFolder]] = prepare_trials
) -> int:
    """Run or submit the trials, and return the command's exit status.

    `prepare_all` is called while no other command can submit to the same folders.
    """
    dismiss_standby()
    config, home = trials[0].config, trials[0].home
    launcher, logs = config.launcher, home / "slurm"
    if any(trial.config.launcher != launcher for trial in trials):
        raise UserError("launcher.* cannot be swept: all trials of a command share one launcher.")
    if launcher.dry_run:
        with planned(config):
            print(sbatch.script(launcher, logs, len(trials)))
        return 0
    for tracking in {trial.config.tracking for trial in trials}:
        require_trackers(tracking)
    if launcher.kind == "slurm":
        sbatch.require_slurm(logs)
    refused = sum(map(will_be_refused, trials))
    with ExitStack() as stack:
        for path in sorted({_make_home(trial) for trial in trials}):
            stack.enter_context(FileLock(path / ".submit.lock"))
        ready = prepare_all(trials)
        if ready and launcher.kind == "slurm":
            _preflight(ready)
            sbatch.submit(ready, launcher, logs)
    existing = [trial.folder for trial in trials if trial.folder.holds_run()]
    if launcher.kind == "local":
        if ready and (signal := run_trials(ready, ready[0].launch_config())):
            return 128 + signal
    elif launcher.wait and existing:
        if queued := list(filter(queued_state, existing)):
            sbatch.wait(queued)
        if config.tracking.enabled:
            sync_in_subprocess(home)
    return _exit_status(len(trials), existing, refused)


def _preflight(ready: list[RunFolder]) -> None:
    """Trace the runs. If that refuses them, those that were to be extended are finished again."""
    try:
        sbatch.preflight(ready)
    except UserError:
        for folder in ready:
            if folder.status()["step"] == (final_evaluation(folder) or {}).get("step"):
                folder.update_status(state="finished")
        raise


def _exit_status(trials: int, existing: list[RunFolder], refused: int) -> int:
    """0 if each trial has finished or is still going, 2 if all were refused, and otherwise 1."""
    if refused:
        return 2 if refused == trials else 1
    by_worker = [folder.status().get("refused") for folder in existing]
    if all(by_worker):
        return 2
    succeeded = [
        f.status()["state"] == "finished" or f.is_live() or queued_state(f) for f in existing
    ]
    return 0 if len(existing) == trials and all(succeeded) and not any(by_worker) else 1


def _make_home(trial: Trial) -> Path:
    """Create and return the sweep's folder with its .sweep file, or a single run's folder."""
    trial.folder.require_run_or_empty()
    try:
        trial.home.mkdir(parents=True, exist_ok=True)
        if trial.name and not (trial.home / ".sweep").exists():
            write_text(trial.home / ".sweep", uuid.uuid4().hex)
    except OSError as error:
        raise UserError(f"exp_dir: cannot write to {trial.home}: {error.strerror}.") from None
    return trial.home


def _prepare_trial(trial: Trial, among_others: bool) -> bool:
    """Prepare one trial. Returns whether it should be started."""
    folder = trial.folder
    if folder.holds_run() and (state := queued_state(folder)):
        log.info(f"{folder.path.name} is already {state} as job {folder.status()['slurm_job']}.")
        return False
    try:
        with folder.locked(wait_s=0.2):
            if not prepare(trial.config, folder):
                if folder.status().get("refused"):  # that was an earlier command's extension
                    folder.update_status(refused=False)
                return False
            folder.update_status(state="interrupted", slurm_job=None, refused=False)
            return True
    except Busy:
        if not trial.name:
            raise
        log.info(f"{folder.path.name} is live in another process, and is left alone.")
    except UserError as error:
        if not among_others:
            raise
        log.error(f"Error in the trial {trial.name}: {error}")
    return False
