"""Finding the stored runs that a command is about."""

import logging
from pathlib import Path

from rlpipe.config.compose import compose
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.errors import UserError
from rlpipe.prepare.request import Request
from rlpipe.runs import recovery
from rlpipe.runs.folder import RunFolder, find_all_runs

log = logging.getLogger(__name__)


def named_run(request: Request) -> tuple[Config, RunFolder]:
    """The run that exp_dir names, or else the latest one, and its config with the overrides."""
    if request.exp_dir:
        folder = RunFolder.existing(request.exp_dir)
    elif runs := find_all_runs("outputs"):
        folder = max(runs, key=_last_change)
        log.info(f"No exp_dir was given, so this is about the latest run: {folder.argument}")
    else:
        raise UserError("There is no run under outputs/. Name one with exp_dir=FOLDER.")
    frozen = folder.config()
    _warn_of_damage(folder)
    same = (f"task={frozen.task.name}", f"robot={frozen.robot.name}")
    overrides = [line for line in request.overrides if line not in same]
    if frozen.render.backend == "none" and not request.names("render"):
        overrides.insert(0, "render.backend=auto")  # that choice was about training
    overrides.insert(0, "checkpoint.load=latest")  # the run's own value was about init_from
    if any(key_of(line) == "task" for line in overrides):
        raise UserError(f"{folder.path} is a run of task={frozen.task.name}. Leave task= out.")
    config = compose(overrides, request.sources, frozen)
    if request.names("eval.episodes", "task.episode_s"):
        require_evaluable(config)
    return config, folder


def all_runs(request: Request) -> tuple[Path, list[RunFolder]]:
    """exp_dir, and every run at or below it, however damaged."""
    compose(request.trials[0], request.sources)  # for its errors
    place = Path(request.exp_dir or "outputs").expanduser()
    if not (runs := find_all_runs(place)):
        raise UserError(f"There is no run in {place}. Name a run or a sweep with exp_dir=FOLDER.")
    return place, runs


def readable_runs(request: Request) -> tuple[Path, list[RunFolder]]:
    """exp_dir, and the readable runs at or below it. Each damaged one gets a warning."""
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


def damage_note(folder: RunFolder) -> str | None:
    """What is damaged in a run that can still be read, and the command that repairs it."""
    if not (faults := ", and ".join(recovery.damage(folder).values())):
        return None
    fix = f"The run's other files stand in; `rlpipe {folder.argument}` repairs and resumes it."
    return f"{faults}. {fix}"


def _warn_of_damage(folder: RunFolder) -> None:
    if note := damage_note(folder):
        log.warning(f"Warning: {folder.path}: {note}")


def _last_change(folder: RunFolder) -> float:
    return (folder.status_file if folder.status_file.exists() else folder.path).stat().st_mtime
