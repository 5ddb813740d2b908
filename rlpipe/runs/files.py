"""Atomic writes, file locks, and setting damaged files aside."""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import lock_descriptor


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically: after a kill or a power loss it is either old or new."""
    draft = path.with_name(f".{path.name}.draft")
    if draft.is_symlink():  # in an untrusted folder, it could point to any of the user's files
        draft.unlink()
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:  # on a full disk, free the space for the next write
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
    draft.replace(path)


def write_json(path: Path, values: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, json.dumps(values, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file. Raises OSError if it is missing, and ValueError if it is damaged."""
    return json.loads(path.read_bytes())


def read_record(path: Path, /, **required: type | tuple[type, ...]) -> dict[str, Any] | None:
    """The JSON object in a file, or None unless it has the required keys, of the given types."""
    try:
        record = read_json(path)
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict):
        return None
    complete = all(key in record and isinstance(record[key], t) for key, t in required.items())
    return record if complete else None


def set_aside(path: Path, prefix: str = "damaged") -> Path:
    """Rename a file or folder to the unused name PREFIX-TIME-NAME, and return the new path."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    stamps = itertools.chain([stamp], (f"{stamp}.{count}" for count in itertools.count(2)))
    paths = (path.with_name(f"{prefix}-{text}-{path.name}") for text in stamps)
    return path.rename(next(free for free in paths if not os.path.lexists(free)))


@contextlib.contextmanager
def exclusively(lock_file: Path) -> Iterator[None]:
    """Hold an exclusive lock on `lock_file`, after waiting for any other holder."""
    with lock_file.open("a") as lock:
        lock_descriptor(lock.fileno(), poll_interval=0.005)
        yield


def sync_to_disk(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_disk_full(error: BaseException) -> bool:
    """Whether an error, or one of its causes, reports a full disk or an exceeded quota.

    This checks the message, since Orbax's storage library raises a ValueError for a full disk.
    """
    signs = ("No space left on device", "Disk quota exceeded", "File too large")
    cause = error.__cause__
    return any(sign in str(error) for sign in signs) or bool(cause and is_disk_full(cause))


def disk_full_message(folder: Path) -> str:
    """The error message of a run whose folder is on a full disk."""
    return (
        f"The disk that holds {folder} is full, or its quota is used up. What was saved before is "
        "intact. Make room, then run the same command to resume."
    )
