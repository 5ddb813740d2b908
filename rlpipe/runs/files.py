"""Writing files so that a kill never leaves half of one, and keeping those that are damaged."""

import contextlib
import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def write_text(path: Path, text: str) -> None:
    """The file appears whole or not at all."""
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.draft")
    if draft.is_symlink():  # in a folder from elsewhere, it could lead to any file of the user's
        draft.unlink()
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:  # as on a full disk, where the next writer needs the room
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
    draft.replace(path)


def write_json(path: Path, values: Any) -> None:
    """The file appears whole or not at all."""
    write_text(path, json.dumps(values, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """Raises OSError or ValueError for a file that is missing or damaged."""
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


def unused_name(path: Path, prefix: str) -> Path:
    """A free path beside `path`, named PREFIX-TIME-NAME."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    stamps = itertools.chain([stamp], (f"{stamp}.{count}" for count in itertools.count(2)))
    paths = (path.with_name(f"{prefix}-{text}-{path.name}") for text in stamps)
    return next(free for free in paths if not os.path.lexists(free))


def set_aside(path: Path, prefix: str = "damaged") -> Path:
    """Rename a file or folder that is in the way, and give its new path."""
    return path.rename(unused_name(path, prefix))


@contextlib.contextmanager
def exclusively(lock_file: Path) -> Iterator[None]:
    """Wait for the other processes that use the same lock file."""
    with lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def sync_to_disk(path: Path) -> None:
    """Wait until a file, or a folder's list of names, would survive a power loss."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_disk_full(error: BaseException) -> bool:
    """Orbax's storage library reports a full disk in a ValueError, so this goes by the text."""
    signs = ("No space left on device", "Disk quota exceeded", "File too large")
    cause = error.__cause__
    return any(sign in str(error) for sign in signs) or bool(cause and is_disk_full(cause))
