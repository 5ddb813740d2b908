"""A run's config and status, from the other files in its folder, once their own are damaged.

Nothing here writes.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import Any, Protocol

from rlpipe.config.changes import differences
from rlpipe.config.migrate import FORMAT
from rlpipe.config.schema import Config
from rlpipe.config.validate import read_config, validate
from rlpipe.errors import UserError
from rlpipe.runs import checkpoints
from rlpipe.runs.files import read_record
from rlpipe.runs.metrics import read_rows

STATES = ("running", "interrupted", "finished", "failed", "pruned")
# No other program's folder is likely to hold two of these.
SIGNS = (".status.lock", "launch.yaml", "model/robot.json", "export/policy.json", ".reserve")


class Folder(Protocol):
    """What is needed here of a RunFolder."""

    path: Path
    config_file: Path
    launch_file: Path
    status_file: Path
    status_copy: Path
    eval_file: Path
    metrics_file: Path
    checkpoints: Path

    def config(self) -> Config:
        """The run's config."""


def is_run_folder(folder: Folder) -> bool:
    """Whether the files are rlpipe's, and not another program's of the same names."""
    if _identified(folder.status_file) or _identified(folder.status_copy):
        return True
    signs = sum(os.path.exists(folder.path / name) for name in SIGNS)
    return signs > 1 or (signs == 1 and any(folder.checkpoints.glob("*/state/_METADATA")))


def read_status(file: Path) -> dict[str, Any] | None:
    """The values in a status file, or None if it is missing or damaged."""
    nothing = type(None)
    status = _identified(file) and read_record(
        file,
        state=str,
        step=int,
        restarts=int,
        path=str,
        worker_pid=(int, nothing),
        mlflow_run_id=(str, nothing),
        slurm_job=(str, nothing),
    )
    if not status or status["state"] not in STATES:
        return None
    return status if isinstance(status.get("final_return", 0), int | float) else None


def status_of(folder: Folder) -> dict[str, Any]:
    """The values in status.json, or else in its copy, or else what the results tell."""
    if status := read_status(folder.status_file):
        return status
    if (newer := _identified(folder.status_file)) and newer["format"] > FORMAT:
        return newer  # of which only the format can be understood
    if not is_run_folder(folder):
        raise UserError(f"{folder.path} holds no run. `rlpipe status` lists the runs.")
    saved = max(checkpoints.steps_in(folder.checkpoints), default=0)
    if copy := read_status(folder.status_copy):
        return copy | {"step": max(copy["step"], saved)}
    scores = read_record(folder.eval_file, step=int, **{"return": float})
    config = _read(folder.config_file) or copy_of_config(folder)
    status = {"format": 1, "state": "interrupted", "step": saved, "restarts": 0, "started": True}
    if scores and config and scores["step"] >= max(saved, config.total_steps or 0):
        status |= {"state": "finished", "step": scores["step"]}
        status |= {} if "overrides" in scores else {"final_return": scores["return"]}
    unknown = dict.fromkeys(("worker_pid", "mlflow_run_id", "slurm_job"))
    return status | unknown | {"uid": _salvaged_uid(folder), "path": str(folder.path)}


def copy_of_config(folder: Folder) -> Config | None:
    """That of the latest start, unless it holds changes that no checkpoint was trained with."""
    launched, saved = _read(folder.launch_file), saved_config(folder)
    if launched and saved and set(differences(saved, launched)) - {"total_steps"}:
        return saved
    return launched or saved


def saved_config(folder: Folder) -> Config | None:
    """The config that the newest intact checkpoint was trained with."""
    checkpoint = checkpoints.scan(folder.checkpoints)[0]
    return validate(checkpoint.notes["config"]) if checkpoint else None


def why_unreadable(folder: Folder) -> str | None:
    """What keeps every command from opening a run, if anything does."""
    try:
        folder.config()
    except UserError as error:
        return str(error)
    return None


def damage(folder: Folder) -> dict[Path, str]:
    """The files of a readable run that other files stand in for, and what is wrong with each."""
    files = [folder.status_file] * (read_status(folder.status_file) is None)
    files += [folder.config_file] * (_read(folder.config_file) is None)
    if folder.launch_file.exists() and _read(folder.launch_file) is None:
        files.append(folder.launch_file)
    return {file: f"{file.name} is {'damaged' if file.exists() else 'missing'}" for file in files}


def _identified(file: Path) -> dict[str, Any] | None:
    status = read_record(file, format=int, uid=str)
    return status if status and re.fullmatch("[0-9a-f]{32}", status["uid"]) else None


def _read(file: Path) -> Config | None:
    with contextlib.suppress(UserError):
        return read_config(file)
    return None


def _salvaged_uid(folder: Folder) -> str:
    """The one in the remains of status.json, or else one that is the same each time."""
    with contextlib.suppress(OSError):
        if found := re.search(rb'"uid": "([0-9a-f]{32})"', folder.status_file.read_bytes()):
            return found[1].decode()
    mark = (str(folder.path), next(read_rows(folder.metrics_file), None))
    return hashlib.sha256(repr(mark).encode()).hexdigest()[:32]
