"""Finding the stored runs that a command applies to."""

import logging
from pathlib import Path

from rlpipe.config.compose import compose
from rlpipe.config.limits import require_evaluable
from rlpipe.config.schema import Config
from rlpipe.errors import UserError
from rlpipe.prepare.base_config import overrides_for_run
from rlpipe.prepare.request import Request
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import RunFolder, find_all_runs

log = logging.getLogger(__name__)


def named_run(request: Request, trained: bool = True) -> tuple[Config, RunFolder]:
    """The run that exp_dir names, or else the latest one, and its config with the overrides.

    With `trained`, the search for the latest run prefers runs that have a checkpoint.
    """
    if request.exp_dir:
        folder = RunFolder.existing(request.exp_dir)
    elif runs := find_all_runs("outputs"):
        saved = [run for run in runs if trained and checkpoints.steps_in(run.checkpoints)]
        folder = max(saved or runs, key=_last_change)
        log.info(f"No exp_dir was given, so the latest run is used: {folder.argument}")
    else:
        raise UserError("There is no run under outputs/. Name one with exp_dir=FOLDER.")
    frozen = folder.config()
    _warn_of_damage(folder)
    overrides = overrides_for_run(request.overrides, folder)
    if frozen.render.backend == "none" and not request.names("render"):
        overrides.insert(0, "render.backend=auto")  # the run's render=none applied to training
    overrides.insert(0, "checkpoint.load=latest")  # the run's own value applied to init_from
    config = compose(overrides, request.sources, frozen)
    if request.names("eval.episodes", "task.episode_s"):
        require_evaluable(config)
    return config, folder


def all_runs(request: Request) -> tuple[Path, list[RunFolder]]:
    """The path of exp_dir, and every run at or below it, including unreadable ones."""
    compose(request.trials[0], request.sources)  # validates the overrides
    place = Path(request.exp_dir or "outputs").expanduser()
    if not (runs := find_all_runs(place)):
        raise UserError(f"There is no run in {place}. Name a run or a sweep with exp_dir=FOLDER.")
    return place, runs


def readable_runs(request: Request) -> tuple[Path, list[RunFolder]]:
    """The path of exp_dir, and the readable runs at or below it. Warns of damage."""
    place, runs = all_runs(request)
    faults = {run: recovery.why_unreadable(run) for run in runs}
    if all(faults.values()):
        raise UserError("\n".join(map(str, faults.values())))
    for run, fault in faults.items():
        if fault:
            log.warning(f"Warning: {run.path.name} is left out. {fault}")
        else:
            _warn_of_damage(run)
    return place, [run for run, fault in faults.items() if not fault]


def _warn_of_damage(folder: RunFolder) -> None:
    if note := recovery.damage_note(folder):
        log.warning(f"Warning: {folder.path}: {note}")


def _last_change(folder: RunFolder) -> float:
    return (folder.status_file if folder.status_file.exists() else folder.path).stat().st_mtime
