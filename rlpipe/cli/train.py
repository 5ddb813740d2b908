"""`rlpipe train`: one run or a sweep, here or on Slurm."""

import shlex
import subprocess
import sys
import time
import uuid
from pathlib import Path

from rlpipe.cli.request import Request
from rlpipe.cli.status import status_table
from rlpipe.config.changes import fingerprint, training_values
from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.launch.dispatch import dispatch
from rlpipe.launch.environment import clear_cache
from rlpipe.launch.local import run_here
from rlpipe.launch.prepare import debug_folder
from rlpipe.launch.queue import queued_state
from rlpipe.launch.summary import summarize
from rlpipe.launch.sweep import Trial, place_trials
from rlpipe.runs.folder import RunFolder


def run(request: Request) -> int:
    if request.multirun:
        configs = [compose(lines, request.sources) for lines in expand(request.typed, True)]
        for config in configs:
            sized(config)  # for its errors
        trials = place_trials(configs)
    else:
        config = request.training_config()
        folder = RunFolder(config.exp_dir or _new_folder(config))
        trials = [Trial(*debug_folder(config, folder))]
    config = trials[0].config
    if config.xla.clear_cache:
        clear_cache()
    if config.launcher.kind == "local" and not request.multirun:
        return run_here(config, trials[0].folder)
    stopped_by = dispatch(trials)
    return 0 if config.launcher.dry_run else _close(trials, stopped_by)


def _new_folder(config: Config) -> Path:
    name = f"{config.task.name}-{config.robot.name}"
    if config.launcher.kind == "slurm":  # so that the same command finds its queued job again
        return Path(
            "outputs", f"{name}-{fingerprint(training_values(config) | {'total_steps': 0})}"
        )
    return Path("outputs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{uuid.uuid4().hex[:4]}")


def _close(trials: list[Trial], stopped_by: int | None) -> int:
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
    if all(folder.status().get("refused") for folder in existing):
        return 2
    if len(existing) < len(folders):
        return 1
    well = [f.status()["state"] == "finished" or f.is_live() or queued_state(f) for f in existing]
    return 0 if all(well) else 1
