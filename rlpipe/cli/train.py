"""`rlpipe train`: one run or a sweep, here or on Slurm."""

import glob
import shlex
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

from rlpipe.cli.request import Request
from rlpipe.cli.status import status_table
from rlpipe.cli.training_config import check_repeat, training_config, with_kept_labels
from rlpipe.config.algorithms import Ppo
from rlpipe.config.changes import fingerprint
from rlpipe.config.effect import require_effect
from rlpipe.config.inheritance import kept_values, same_choices, with_kept_values
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.errors import UserError
from rlpipe.launch.dispatch import dispatch
from rlpipe.launch.environment import clear_cache
from rlpipe.launch.identity import StoredRuns, identity
from rlpipe.launch.local import run_here
from rlpipe.launch.prepare import debug_folder
from rlpipe.launch.queue import queued_state
from rlpipe.launch.resume import has_begun, plan_resumption
from rlpipe.launch.standby import dismiss_standby
from rlpipe.launch.summary import summarize
from rlpipe.launch.sweep import Trial, place_trials
from rlpipe.runs import recovery
from rlpipe.runs.folder import Origin, RunFolder


def run(request: Request) -> int:
    """Train or resume what the request names, and give the exit status."""
    if request.searches:
        from rlpipe.cli import search  # Optuna is an extra

        return search.run(request)
    trials = trials_of(request)
    config = trials[0].config
    if config.search.kind != "grid":
        raise UserError("search=optuna needs -m and a space, as in 'ppo.lr=interval(1e-4,1e-2)'.")
    for trial in trials:
        require_evaluable(trial.config)
    if config.accept_changes or not any(has_begun(trial.folder) for trial in trials):
        require_effect(map(key_of, request.typed), [trial.config for trial in trials])
    unread = [key for key in map(key_of, request.typed) if key.partition(".")[0] == Ppo.KEY]
    if unread and all(trial.config.learning.KEY != Ppo.KEY for trial in trials):
        print(
            f"Warning: {unread[0]} is PPO's. This algorithm has its keys under `algorithm`.",
            file=sys.stderr,
        )
    if config.xla.clear_cache:
        clear_cache()
    if config.launcher.kind == "local" and not request.multirun:
        return run_here(config, trials[0].folder)
    dismiss_standby()
    refused = sum(map(_will_be_refused, trials))
    stopped_by = dispatch(trials)
    return 0 if config.launcher.dry_run else _close(trials, stopped_by, refused)


def trials_of(request: Request) -> list[Trial]:
    """The config and folder of each run that a command asks for."""
    found = [
        training_config(lines, request.sources, not request.multirun) for lines in request.trials
    ]
    configs, origins = [config for config, _ in found], [origin for _, origin in found]
    if origins[0].repeats and origins[0].run:
        check_repeat(configs[0], origins[0].run)
    trials = _placed(configs, origins, request.multirun)
    trials = [replace(trial, config=_as_begun(trial)) for trial in trials]
    if not request.multirun:
        trials = [Trial(*debug_folder(trials[0].config, trials[0].folder))]
    return [replace(t, config=with_kept_labels(t.config, t.folder, request.typed)) for t in trials]


def _placed(configs: list[Config], origins: list[Origin], multirun: bool) -> list[Trial]:
    if multirun:
        return place_trials(configs, origins)
    path = configs[0].exp_dir or _new_folder(configs[0], origins[0])
    return [Trial(configs[0], RunFolder(path, origins[0]))]


def _as_begun(trial: Trial) -> Config:
    """The trial's config, with the defaults that its run began with."""
    folder = trial.folder
    if not has_begun(folder) or recovery.why_unreadable(folder):
        return trial.config
    if not same_choices(stored := folder.config(), trial.config):
        return trial.config
    kept = kept_values(stored.to_dict(), folder.first_format())
    return with_kept_values(trial.config, kept, folder.origin.given)


def _will_be_refused(trial: Trial) -> bool:
    """Such a trial keeps its state, so its status would not tell."""
    try:
        if has_begun(trial.folder):
            plan_resumption(trial.config, trial.folder)
    except UserError:
        return True
    return False


def _new_folder(config: Config, origin: Origin) -> Path:
    name = f"{config.task.name}-{config.robot.name}"
    if config.launcher.kind == "slurm":  # so that the same command finds its queued job again
        earlier = StoredRuns(Path("outputs").glob(f"{glob.escape(name)}-{'[0-9a-f]' * 10}"))
        path = Path("outputs", f"{name}-{fingerprint(identity(config))}")
        found = () if path.exists() else earlier.matching(config, origin)
        return next((run.path for run in found), path)
    return Path("outputs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{uuid.uuid4().hex[:4]}")


def _close(trials: list[Trial], stopped_by: int | None, refused: int) -> int:
    """Show how each trial stands, and give the exit status."""
    config, folders = trials[0].config, [trial.folder for trial in trials]
    existing = [folder for folder in folders if folder.holds_run()]
    place = RunFolder(folders[0].path.parent if trials[0].name else folders[0].path).argument
    on_slurm = config.launcher.kind == "slurm"
    if on_slurm and config.launcher.wait and config.tracking.enabled and existing:
        command = [sys.executable, "-m", "rlpipe", "sync", *shlex.split(place)]
        subprocess.run(command, check=False)
    print(f"\n{status_table(existing, [t.name or '' for t in trials if t.folder not in existing])}")
    if trials[0].name:
        print(f"Next:\n  rlpipe compare {place}\n  rlpipe status {place}\n  rlpipe ui")
    elif folders[0].status()["state"] == "finished":
        print(summarize(folders[0]))
    else:
        print(f"Next: rlpipe status {place}")
    if stopped_by:
        return 128 + stopped_by
    if refused:
        return 2 if refused == len(trials) else 1
    if all(folder.status().get("refused") for folder in existing):
        return 2
    if len(existing) < len(folders):
        return 1
    well = [f.status()["state"] == "finished" or f.is_live() or queued_state(f) for f in existing]
    return 0 if all(well) else 1
