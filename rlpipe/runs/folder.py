"""The run folder, which holds all of a run's state. docs/runs.md describes its files."""

import contextlib
import fcntl
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from filelock import lock_descriptor

from rlpipe.config.migrate import FORMAT
from rlpipe.config.schema import Config
from rlpipe.config.sections.launcher import Launcher
from rlpipe.config.validate import read_config
from rlpipe.errors import UserError
from rlpipe.runs import recovery
from rlpipe.runs.files import exclusively, set_aside, write_json
from rlpipe.system.console import append_to_log, show
from rlpipe.system.secrets import masked

PREVIEWED = ".previewed"  # marks a folder that `note_preview` found empty


class Busy(UserError):
    """Another process is working on the run."""


@dataclass(frozen=True)
class Origin:
    """The sources of a command's config, besides rlpipe's own YAML files."""

    config_files: dict[str, Path] | None = None  # by their paths below --config-dir
    run: "RunFolder | None" = None  # a new run takes its model from this one
    repeats: bool = False  # ... and also its parent and its linked checkpoints
    typed: frozenset[str] = frozenset()  # keys on the command line; their files are reread
    given: frozenset[str] = frozenset()  # the dotted keys that the user typed, or set in files
    command: tuple[str, ...] | None = None  # the arguments of `rlpipe` that ask for this run


class RunFolder:
    """The paths in a run's folder, its config and status, and its lock."""

    def __init__(self, path: str | Path, origin: Origin | None = None) -> None:
        self.path, self.origin = Path(path).expanduser().resolve(), origin or Origin()
        self.config_file = self.path / "config.yaml"
        self.launch_file = self.path / "launch.yaml"  # the config of the latest start
        self.status_file = self.path / "status.json"
        self.status_copy = self.path / ".status.copy"  # not updated when only "step" changes
        self.provenance_file = self.path / "about.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.eval_file = self.path / "eval.json"
        self.evaluations = self.path / "evaluations"
        self.log_file = self.path / "train.log"
        self.stacks_file = self.path / ".stacks"
        self.reserve_file = self.path / ".reserve"  # freed on a full disk, to store the error
        self.model = self.path / "model"
        self.next_model = self.path / "model.next"  # an accepted change, until it trains
        self.parent = self.path / "parent"
        self.linked = {name: self.path / name for name in ("opponent", "teacher")}  # Config.links
        self.checkpoints = self.path / "checkpoints"
        self.starts = self.path / "starts"
        self.incidents = self.path / "incidents"
        self.videos = self.path / "videos"
        self.export = self.path / "export"

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        """Open the run in a folder. Raises UserError if there is none."""
        folder = cls(path)
        if not folder.holds_run():
            raise UserError(f"{folder.path} holds no run. `rlpipe status` lists the runs.")
        return folder

    @property
    def active_model(self) -> Path:
        """The folder of the model that the latest start trains with."""
        return self.next_model if self.next_model.exists() else self.model

    @property
    def argument(self) -> str:
        """The override `exp_dir=PATH`, quoted for a shell."""
        here = Path.cwd()
        text = str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        return shlex.quote(f"exp_dir={text}")

    @property
    def resumption(self) -> str:
        """The arguments that resume the run with its own launcher, local or Slurm."""
        if self.launcher().kind == "slurm":
            return f"{self.argument} launcher=slurm"
        return self.argument

    def holds_run(self) -> bool:
        """Whether a run was set up in this folder, even if its files are damaged."""
        signs = (self.config_file, self.launch_file, self.metrics_file, self.checkpoints)
        return any(map(os.path.exists, signs)) and self.is_ours()

    def is_ours(self) -> bool:
        """Whether rlpipe created this folder for a run, which may not be set up yet."""
        return recovery.is_run_folder(self)

    def config(self) -> Config:
        """The run's config, read from a backup copy if config.yaml is damaged."""
        self.status()  # raises for a folder of a newer format
        try:
            return read_config(self.config_file)
        except UserError as error:
            if copy := recovery.backup_config(self):
                return copy
            raise UserError(
                f"{error}. Neither launch.yaml nor a checkpoint has a copy, so the folder is left "
                "alone. Restore the file, or name another exp_dir."
            ) from None

    def launch_config(self) -> Config:
        """The config of the latest start, or the run's config if launch.yaml is unreadable."""
        try:
            return read_config(self.launch_file)
        except UserError:
            return self.config()

    def launcher(self) -> Launcher:
        """The launcher's settings to resume with: the latest start's if that was on Slurm."""
        latest = self.launch_config().launcher
        return latest if latest.kind == "slurm" else self.config().launcher

    def status(self) -> dict[str, Any]:
        """The values in status.json, recovered from the other files if it is damaged."""
        status = recovery.status_of(self)
        if status["format"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer rlpipe. Upgrade to open it.")
        return status

    def update_status(self, **changes: Any) -> None:
        """Set values in status.json. A damaged file is set aside first."""
        if not self.is_ours():
            raise UserError(f"{self.path} holds no run, so it has no status to update.")
        if changes.get("error"):
            changes["error"] = masked(changes["error"])
        with exclusively(self.path / ".status.lock"):
            status = self.status() | changes
            if self.status_file.exists() and not recovery.read_status(self.status_file):
                aside = set_aside(self.status_file)
                self.say(f"{self.status_file} was damaged. It is kept as {aside.name}.", error=True)
            write_json(self.status_file, status)
            if set(changes) != {"step"}:
                write_json(self.status_copy, status)

    def require_run_or_empty(self) -> None:
        """Raise UserError unless the path is unused, an empty folder, or a run's folder."""
        if self.path.is_file():
            raise UserError(f"exp_dir: {self.path} is a file. Name a folder.")
        ours = {".lock", ".submit.lock", ".status.json.draft"}
        if (self.path / PREVIEWED).exists():
            ours |= {PREVIEWED, "robot", "pose.png", "videos"}
        foreign = sorted(item.name for item in self.path.glob("*") if item.name not in ours)
        if foreign and not self.is_ours():
            raise UserError(
                f"exp_dir: {self.path} holds {foreign[0]}, but no readable status.json of a run, "
                "so it is left alone. Name a new or empty folder; for a sweep's folder, add -m."
            )

    def note_preview(self) -> None:
        """Mark an empty folder as used by `check` or `play`, so that a run may still use it."""
        if not any(self.path.glob("*")):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / PREVIEWED).touch()

    def first_format(self) -> int:
        """The format that the run began in."""
        status = self.status()
        return status.get("first_format", status["format"])

    def mark_current_format(self) -> None:
        """Record the current format. Call this before writing files in that format."""
        self.update_status(format=FORMAT, first_format=self.first_format())

    def adopt(self) -> None:
        """Create status.json in a new folder, or update it in a moved or copied one.

        A copy of a run that still exists gets a new uid, so that trackers treat it as another run.
        """
        fresh = {
            "uid": uuid.uuid4().hex,
            "worker_pid": None,
            "mlflow_run_id": None,
            "slurm_job": None,
        }
        if not self.is_ours():
            start = {"format": FORMAT, "state": "interrupted", "step": 0, "restarts": 0}
            write_json(self.status_file, start | fresh | {"path": str(self.path)})
        status = self.status()
        if status["path"] != str(self.path):
            original = RunFolder(status["path"])
            copied = original.is_ours() and not original.path.samefile(self.path)
            copied = copied and recovery.status_of(original)["uid"] == status["uid"]
            self.update_status(path=str(self.path), **(fresh if copied else {}))

    @contextlib.contextmanager
    def locked(self, wait_s: float = 1) -> Iterator[IO[str]]:
        """Hold the run's lock, or raise Busy after `wait_s`. Yields the locked file.

        A child process that inherits the file shares the lock. The lock is never released
        explicitly: the kernel drops it when its last holder closes the file or dies.
        """
        self.require_run_or_empty()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UserError(f"exp_dir: cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            deadline = time.monotonic() + wait_s
            while not _try_lock(lock):
                if time.monotonic() > deadline:
                    raise Busy(
                        f"Another process is already running {self.path}. Stop that one first, "
                        f"or follow it with: rlpipe status {self.argument}"
                    )
                time.sleep(0.05)
            yield lock

    def is_live(self) -> bool:
        """Whether a process holds the run's lock."""
        # filelock has only exclusive locks. With those, two probes would mistake each other for
        # the run, and NFS would refuse a file that is open read-only.
        with contextlib.suppress(OSError), (self.path / ".lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError as error:
                raise _no_locks(lock, error) from None
        return False

    def say(self, text: str, error: bool = False) -> None:
        """Print a message about this run, and add it to its train.log."""
        show(text, error)
        self.log(text)

    def log(self, text: str) -> None:
        """Add a line to train.log."""
        append_to_log(self.log_file, text)


def find_runs(path: str | Path) -> list[RunFolder]:
    """The runs at or below `path` whose config and status can be read."""
    return [run for run in find_all_runs(path) if not recovery.why_unreadable(run)]


def find_all_runs(path: str | Path) -> list[RunFolder]:
    """All runs at or below `path`, including those that cannot be read."""
    runs = []
    for directory, children, _ in os.walk(Path(path).expanduser()):
        children.sort()
        if (folder := RunFolder(directory)).holds_run():
            runs.append(folder)
            children.clear()
        children[:] = [name for name in children if name[0] != "." and name != "mlflow-artifacts"]
    return runs


def _try_lock(file: IO[str]) -> bool:
    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError as error:
        raise _no_locks(file, error) from None


def _no_locks(file: IO[str], error: OSError) -> UserError:
    return UserError(
        f"exp_dir: {file.name} cannot be locked ({error.strerror}). Use a file system with "
        "locks; Lustre needs the mount option flock."
    )
