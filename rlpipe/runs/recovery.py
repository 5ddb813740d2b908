"""Reading a run's config and status when their files are damaged. This module never writes.

The config is taken from config.yaml, else launch.yaml, else the newest intact checkpoint. The
status is taken from status.json, else its hidden copy, else the run's results.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlpipe.config.changes import differences
from rlpipe.config.migrate import FORMAT
from rlpipe.config.schema import Config
from rlpipe.config.validate import read_config, validate
from rlpipe.errors import UserError
from rlpipe.runs import checkpoints
from rlpipe.runs.files import read_record
from rlpipe.runs.metrics import read_rows

if TYPE_CHECKING:
    from rlpipe.runs.folder import RunFolder

UID = re.compile("[0-9a-f]{32}")
STATES = ("running", "interrupted", "finished", "failed", "pruned")
# No other program's folder is likely to hold two of these.
MARKER_FILES = (".status.lock", "launch.yaml", "model/robot.json", "export/policy.json", ".reserve")


def is_run_folder(folder: "RunFolder") -> bool:
    """Whether the files are rlpipe's, and not another program's of the same names."""
    if _identified(folder.status_file) or _identified(folder.status_copy):
        return True
    markers = sum(os.path.exists(folder.path / name) for name in MARKER_FILES)
    return markers > 1 or (markers == 1 and any(folder.checkpoints.glob("*/state/_METADATA")))


def read_status(file: Path) -> dict[str, Any] | None:
    """The values in a status file, or None if it is missing or damaged."""
    nothing = type(None)
    status = read_record(
        file,
        format=int,
        uid=str,
        state=str,
        step=int,
        restarts=int,
        path=str,
        worker_pid=(int, nothing),
        mlflow_run_id=(str, nothing),
        slurm_job=(str, nothing),
    )
    if not (status and UID.fullmatch(status["uid"]) and status["state"] in STATES):
        return None
    return status if isinstance(status.get("final_return", 0), int | float) else None


def status_of(folder: "RunFolder") -> dict[str, Any]:
    """The values in status.json, or else in its copy, or else inferred from the results."""
    if status := read_status(folder.status_file):
        return status
    if (newer := _identified(folder.status_file)) and newer["format"] > FORMAT:
        return newer  # the caller refuses it by its format
    if not is_run_folder(folder):
        raise UserError(f"{folder.path} holds no run. `rlpipe status` lists the runs.")
    saved = max(checkpoints.steps_in(folder.checkpoints), default=0)
    if copy := read_status(folder.status_copy):
        return copy | {"step": max(copy["step"], saved)}
    scores = read_record(folder.eval_file, step=int, **{"return": float})
    config = _read(folder.config_file) or backup_config(folder)
    status = {"format": 1, "state": "interrupted", "step": saved, "restarts": 0, "started": True}
    if scores and config and scores["step"] >= max(saved, config.total_steps or 0):
        status |= {"state": "finished", "step": scores["step"]}
        status |= {} if "overrides" in scores else {"final_return": scores["return"]}
    unknown = dict.fromkeys(("worker_pid", "mlflow_run_id", "slurm_job"))
    return status | unknown | {"uid": _salvaged_uid(folder), "path": str(folder.path)}


def backup_config(folder: "RunFolder") -> Config | None:
    """The config to use in place of a damaged config.yaml, or None if no copy is left.

    launch.yaml is preferred, unless it holds changes that the newest checkpoint lacks.
    """
    launched, saved = _read(folder.launch_file), _checkpoint_config(folder)
    if launched and saved and _differ(saved, launched):
        return saved
    return launched or saved


def trained_config(folder: "RunFolder") -> Config:
    """The config that the run has trained with.

    This is the newest checkpoint's if config.yaml agrees with neither that nor launch.yaml, as
    after an edit or a flipped bit.
    """
    config, launched = folder.config(), _read(folder.launch_file)
    if launched and not _differ(launched, config):
        return config
    saved = _checkpoint_config(folder)
    return saved if saved and _differ(saved, config) else config


def why_unreadable(folder: "RunFolder") -> str | None:
    """The error that reading a run's config or status raises, or None."""
    try:
        folder.config()
    except UserError as error:
        return str(error)
    return None


def damage(folder: "RunFolder") -> dict[Path, str]:
    """The missing or damaged status and config files of a readable run, each with its fault."""
    intact = {
        folder.status_file: read_status(folder.status_file),
        folder.config_file: _read(folder.config_file),
        folder.launch_file: _read(folder.launch_file) or not folder.launch_file.exists(),
    }
    files = [file for file, content in intact.items() if not content]
    return {file: f"{file.name} is {'damaged' if file.exists() else 'missing'}" for file in files}


def damage_note(folder: "RunFolder") -> str | None:
    """A message that lists a readable run's damaged files, and the command that repairs them."""
    if not (faults := ", and ".join(damage(folder).values())):
        return None
    fix = f"The run's other files are used; `rlpipe {folder.argument}` repairs and resumes it."
    return f"{faults}. {fix}"


def _checkpoint_config(folder: "RunFolder") -> Config | None:
    checkpoint = checkpoints.scan(folder.checkpoints)[0]
    return validate(checkpoint.notes["config"]) if checkpoint else None


def _differ(one: Config, other: Config) -> bool:
    """Whether two configs differ in a training key other than the run's length."""
    return bool(set(differences(one, other)) - {"total_steps"})


def _identified(file: Path) -> dict[str, Any] | None:
    """A status file's values if it has a valid format and uid, whatever else it lacks."""
    status = read_record(file, format=int, uid=str)
    return status if status and UID.fullmatch(status["uid"]) else None


def _read(file: Path) -> Config | None:
    with contextlib.suppress(UserError):
        return read_config(file)
    return None


def _salvaged_uid(folder: "RunFolder") -> str:
    """The uid in a damaged status.json, or else a deterministic one for this folder."""
    with contextlib.suppress(OSError):
        if found := re.search(rb'"uid": "([0-9a-f]{32})"', folder.status_file.read_bytes()):
            return found[1].decode()
    mark = (str(folder.path), next(read_rows(folder.metrics_file), None))
    return hashlib.sha256(repr(mark).encode()).hexdigest()[:32]
