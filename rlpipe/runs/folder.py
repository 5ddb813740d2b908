"""The run folder, which is the truth about a run. docs/runs.md describes its files."""

import contextlib
import fcntl
import os
import shlex
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from rlpipe.config.schema import Config
from rlpipe.config.validate import read_config
from rlpipe.errors import UserError
from rlpipe.runs.files import read_json, write_json

FORMAT = 1
PREVIEWED = ".previewed"


class Busy(UserError):
    """Another process is working on the run."""


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.config_file = self.path / "config.yaml"
        self.launch_file = self.path / "launch.yaml"  # the config of the latest start
        self.status_file = self.path / "status.json"
        self.about_file = self.path / "about.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.eval_file = self.path / "eval.json"
        self.evaluations = self.path / "evaluations"
        self.log_file = self.path / "train.log"
        self.stacks_file = self.path / ".stacks"
        self.reserve_file = self.path / ".reserve"  # deleted to make room for a last word
        self.model = self.path / "model"
        self.next_model = self.path / "model.next"  # of an accepted change, until it has started
        self.parent = self.path / "parent"
        self.opponent = self.path / "opponent"
        self.checkpoints = self.path / "checkpoints"
        self.incidents = self.path / "incidents"
        self.videos = self.path / "videos"
        self.export = self.path / "export"

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if not folder.holds_run():
            raise UserError(f"{folder.path} holds no run. `rlpipe status` lists the runs.")
        return folder

    @property
    def active_model(self) -> Path:
        """The model that goes with launch.yaml."""
        return self.next_model if self.next_model.exists() else self.model

    @property
    def argument(self) -> str:
        """`exp_dir=...`, fit to paste into a shell."""
        here = Path.cwd()
        text = str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        return shlex.quote(f"exp_dir={text}")

    @property
    def resumption(self) -> str:
        """The arguments that make the run go on where it began: here, or on Slurm."""
        return self.argument + " launcher=slurm" * (self.config().launcher.kind == "slurm")

    def holds_run(self) -> bool:
        return self.config_file.is_file() and self.is_ours()

    def is_ours(self) -> bool:
        try:
            return "uid" in read_json(self.status_file)
        except (OSError, ValueError, TypeError):
            return False

    def config(self) -> Config:
        self.status()
        return read_config(self.config_file)

    def launch_config(self) -> Config:
        return read_config(self.launch_file if self.launch_file.exists() else self.config_file)

    def status(self) -> dict[str, Any]:
        status = read_json(self.status_file)
        if status["format"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer rlpipe. Upgrade to open it.")
        return status

    def update_status(self, **changes: Any) -> None:
        with (self.path / ".status.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            write_json(self.status_file, self.status() | changes)

    def require_room(self) -> None:
        """Refuse a folder that holds anything but a run."""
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
        """`check` and `play` are about to write here, which must not keep a run from following."""
        if not any(self.path.glob("*")):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / PREVIEWED).touch()

    def adopt(self) -> None:
        """Give a new folder its status, and a copy of another run an identity of its own."""
        fresh = {
            "uid": uuid.uuid4().hex,
            "worker_pid": None,
            "mlflow_run_id": None,
            "slurm_job": None,
        }
        if not self.status_file.exists():
            start = {"format": FORMAT, "state": "interrupted", "step": 0, "restarts": 0}
            write_json(self.status_file, start | fresh | {"path": str(self.path)})
        status = self.status()
        if status["path"] != str(self.path):
            original = RunFolder(status["path"])
            copied = original.is_ours() and not original.path.samefile(self.path)
            copied = copied and original.status()["uid"] == status["uid"]
            self.update_status(path=str(self.path), **(fresh if copied else {}))

    @contextlib.contextmanager
    def locked(self, wait_s: float = 1) -> Iterator[IO[str]]:
        """The system drops the lock when its holders end, however they end."""
        self.require_room()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UserError(f"exp_dir: cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            deadline = time.monotonic() + wait_s
            while not _try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise Busy(
                        f"Another process is already running {self.path}. Stop that one first, "
                        f"or follow it with: rlpipe status {self.argument}"
                    )
                time.sleep(0.05)
            yield lock

    def is_live(self) -> bool:
        with contextlib.suppress(FileNotFoundError), (self.path / ".lock").open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
        return False

    def say(self, text: str, error: bool = False) -> None:
        """Tell the user, in the terminal and in train.log."""
        with contextlib.suppress(OSError):  # a closed terminal must not end the run
            stream = sys.stderr if error else sys.stdout
            tqdm.write(text, file=stream)
            stream.flush()
        self.log(text)

    def log(self, text: str) -> None:
        with contextlib.suppress(OSError), self.log_file.open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")


def find_runs(path: str | Path) -> list[RunFolder]:
    """The run at `path`, or all runs below it."""
    runs = []
    for directory, children, _ in os.walk(Path(path).expanduser()):
        children.sort()
        if RunFolder(directory).holds_run():
            runs.append(RunFolder(directory))
            children.clear()
        children[:] = [name for name in children if name[0] != "." and name != "mlflow-artifacts"]
    return runs


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"exp_dir: {file.name} cannot be locked ({error.strerror}). Use a file system with "
            "locks; Lustre needs the mount option flock."
        ) from None
    return True
