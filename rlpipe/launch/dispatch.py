"""From trials to running jobs: which need to run at all, and where."""

import sys
import uuid
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from rlpipe.config.changes import brief_label, chosen_values, telling_keys
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError
from rlpipe.launch import slurm
from rlpipe.launch.edits import require_same_inputs
from rlpipe.launch.local import run_trials
from rlpipe.launch.prepare import planned, prepare
from rlpipe.launch.queue import queued_state
from rlpipe.launch.resume import has_begun
from rlpipe.launch.sweep import Trial, sweep_id
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import Busy, find_runs
from rlpipe.runs.tracking import require_trackers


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
    for tracking in {trial.config.tracking for trial in trials}:
        require_trackers(tracking)
    if launcher.kind == "slurm":
        slurm.require_slurm(home / "slurm")
    with ExitStack() as stack:
        for path in sorted({_claim(trial) for trial in trials}):
            stack.enter_context(
                FileLock(path / ".submit.lock")
            )  # two commands must not both submit
        if first.name:
            _require_same_inputs(trials)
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
            write_text(path / ".sweep", uuid.uuid4().hex)
    except OSError as error:
        raise UserError(f"exp_dir: cannot write to {path}: {error.strerror}.") from None
    return path


def _require_same_inputs(trials: list[Trial]) -> None:
    """Refuse to widen a sweep over files that have changed since its earlier trials."""
    new = [t for t in trials if not (has_begun(t.folder) or t.config.accept_changes)]
    for sweep in {trial.folder.path.parent for trial in new}:
        own = [(t.config, t.folder.origin) for t in new if t.folder.path.parent == sweep]
        require_same_inputs(sweep, own)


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
    """By what each one's command swept, then by what else differs in the sweep's folder."""
    for sweep in {trial.folder.path.parent for trial in trials}:
        asked = {
            trial.folder.path: flatten(trial.config.to_dict()) | {"exp_dir": None}
            for trial in trials
            if trial.folder.path.parent == sweep
        }
        keys, runs = telling_keys(list(asked.values())), find_runs(sweep)
        rows = [chosen_values(run.config()) for run in runs]
        swept = [
            {key: asked[run.path].get(key) for key in keys}
            if keys and run.path in asked
            else run.status().get("swept") or {}
            for run in runs
        ]
        telling = {own: telling_keys(rows, own) for own in set(map(tuple, swept))}
        names = [
            brief_label(own | row, telling[tuple(own)]) or "default"
            for own, row in zip(swept, rows, strict=True)
        ]
        counts = Counter(names)
        for run, name, own in zip(runs, names, swept, strict=True):
            unique = name if counts[name] == 1 else f"{name} #{run.path.name[-4:]}"
            run.update_status(sweep=sweep_id(sweep), name=unique, swept=own)
