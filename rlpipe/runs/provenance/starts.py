"""starts/: for each start of a run, the config, code and commit that it ran with."""

import glob
import shutil
import textwrap
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rlpipe.tasks
from rlpipe.config.changes import FREE, under
from rlpipe.config.schema import Config
from rlpipe.config.validate import to_yaml
from rlpipe.errors import UserError
from rlpipe.runs import checkpoints
from rlpipe.runs.files import read_record, write_bytes, write_json, write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance import versions
from rlpipe.runs.provenance.code import TASKS, is_library, users_code
from rlpipe.system.secrets import masked

RECORD = "start.json"
MAX_FILE_BYTES = 2**20
MAX_START_BYTES = 10 * 2**20


@dataclass(frozen=True)
class Start:
    """One folder in starts/. `record` has a "step" once the start has begun to train."""

    path: Path
    record: dict[str, Any]

    @property
    def has_begun(self) -> bool:
        """Whether the run has trained with this start's config and code."""
        return "step" in self.record

    def begin(self, step: int, facts: Mapping[str, Any]) -> None:
        """Record that this start trains from `step` on."""
        write_json(self.path / RECORD, self.record | {"step": step, **facts})


def list_starts(folder: RunFolder) -> list[Start]:
    """The starts whose records can be read, oldest first."""
    found = [(path, read_record(path / RECORD, terms=dict)) for path in _paths(folder)]
    return [Start(path, record) for path, record in found if record]


def last_begun(folder: RunFolder) -> Start | None:
    """The latest start that trained. None if its record is damaged, or if there is none."""
    for path in reversed(_paths(folder)):
        record = read_record(path / RECORD, terms=dict)
        if record is None or "step" in record:
            return Start(path, record) if record else None
    return None


def record_start(
    folder: RunFolder, config: Config, config_files: Mapping[str, Path] | None = None
) -> Start:
    """Save the config, the code and YAML files that it uses, and their uncommitted edits.

    `config_files` are those that were composed, by their paths below `--config-dir`. Credentials
    in any of the files are masked.
    """
    code, number = users_code(config.to_dict()), max(map(_number, _paths(folder)), default=0) + 1
    draft = folder.starts / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    write_text(draft / "config.yaml", to_yaml(config))
    used = {f"code/{name}": file for name, file in code.files.items()}
    used |= {f"conf/{name}": file for name, file in (config_files or {}).items()}
    files = {name: _masked(f.read_bytes(), f.suffix == ".py") for name, f in used.items()}
    places = [Path.cwd(), *(file.parent for file in used.values()), Path(__file__).parent]
    robot = [Path(config.robot.path).expanduser()] if config.robot.path else []
    roots = dict.fromkeys(filter(None, map(versions.repository_at, dict.fromkeys(places))))
    repositories = []
    for index, root in enumerate(roots):
        name, diff = f"git{index + 1 if index else ''}.diff", _diff(root, [*used.values(), *robot])
        files |= {name: diff} if diff else {}
        commit = versions.head_at(root)
        repositories.append({"path": str(root), "commit": commit, "diff": name if diff else None})
    if left_out := _save(draft, files) + code.left_out:
        listed = textwrap.shorten(", ".join(left_out), 300)
        folder.say(f"Not saved in starts/, because of its size limits: {listed}")
    record = {
        "time": time.time(),
        "git": repositories,
        "rlpipe": _rlpipe_commit(),
        "terms": code.terms,
        "left_out": left_out,
    }
    if folder.origin.command is not None:
        record["command"] = [masked(arg) for arg in folder.origin.command if not _is_private(arg)]
    write_json(draft / RECORD, record)
    return Start(draft.rename(folder.starts / f"{number:04d}"), record)


def _is_private(override: str) -> bool:
    """Whether to leave an override out of the recorded command: site settings, or source code."""
    key = override.lstrip("+~").partition("=")[0]
    return under(key, ["exp_dir", "tracking", "launcher"]) or key.endswith("._source_")


def changed_code(start: Start | None, config: Config) -> tuple[list[str], list[str]]:
    """The terms whose code has changed since a start: (edited by the user, upgraded)."""
    if start is None:
        return [], []
    now, edited, upgraded = users_code(config.to_dict()).terms, list[str](), list[str]()
    for key, term in now.items():
        old = start.record["terms"].get(key)
        if isinstance(old, dict) and old.get("target") == term["target"] and old != term:
            ours = term["target"].startswith(f"{TASKS}.")
            ours = ours and (_rlpipe_commit() or "unknown") != start.record.get("rlpipe")
            if not under(key, FREE):
                (upgraded if ours else edited).append(f"{key} ({term['target']})")
    return edited, upgraded


def open_start(folder: RunFolder, config: Config, leads: bool) -> Start | None:
    """Check the code against the latest start, and return the worker's start record.

    Call this before any term is imported. A worker may start long after its command, from Slurm's
    queue or after a crash, so the code may have changed. A restart gets a new record. Ranks other
    than rank 0 get None.
    """
    start = next(reversed(list_starts(folder)), None)
    edited = changed_code(start, config)[0]
    if start and edited and checkpoints.steps_in(folder.checkpoints):
        raise UserError(
            f"The code of {', '.join(edited)} has changed since the run was launched. To go on "
            f"with it: rlpipe {folder.resumption} accept_changes=true\n"
            f"The code as it was is in {start.path / 'code'}."
        )
    if not leads:
        return None
    if edited:
        folder.say(f"The code of {', '.join(edited)} was edited since the launch. Using the edits.")
    current = start and start.record["terms"] == users_code(config.to_dict()).terms
    return start if start and current and not start.has_begun else record_start(folder, config)


def has_damage(folder: RunFolder) -> bool:
    """Whether the record of any start cannot be read."""
    return len(list_starts(folder)) < len(_paths(folder))


def _diff(root: Path, used: Iterable[Path]) -> bytes:
    """The uncommitted edits in a repository to the given files, and to rlpipe's own code."""
    files = [file.resolve() for file in used]
    names = [str(file.relative_to(root)) for file in files if file.is_relative_to(root)]
    code = [f":(literal){name}" for name in names if name.endswith(".py")]
    others = [f":(literal){name}" for name in names if not name.endswith(".py")]
    for package in (
        Path(module.__file__ or "").resolve().parent for module in (rlpipe, rlpipe.tasks)
    ):
        if package.is_relative_to(root):
            code.append(f":(glob){glob.escape(str(package.relative_to(root)))}/**/*.py")
    patches = versions.diff_at(root, code), versions.diff_at(root, others)
    return _masked(patches[0], code=True) + _masked(patches[1], code=False)


def _masked(content: bytes, code: bool) -> bytes:
    if len(content) > MAX_FILE_BYTES:  # it is left out anyway
        return content
    text = masked(content.decode(errors="surrogateescape"), code)
    return text.encode(errors="surrogateescape")


def _save(path: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write the files into `path`. Returns the names of those that exceed the size limits."""
    room, left_out = MAX_START_BYTES, []
    for name, content in files.items():
        if len(content) > min(room, MAX_FILE_BYTES):
            left_out.append(name)
            continue
        room -= len(content)
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path / name, content)
    return left_out


def _rlpipe_commit() -> str | None:
    """The commit of rlpipe's checkout. A change in tasks/ at the same commit is the user's."""
    tasks = Path(rlpipe.tasks.__file__).parent
    return None if is_library(tasks) else versions.head_at(tasks)


def _paths(folder: RunFolder) -> list[Path]:
    return sorted((path for path in folder.starts.glob("*") if path.name.isdecimal()), key=_number)


def _number(path: Path) -> int:
    return int(path.name)
