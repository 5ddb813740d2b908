"""Checkpoints: named arrays in Orbax's format, and a manifest that vouches for every byte.

Orbax alone would restore a flipped bit without a word, and list a truncated checkpoint as its
latest. So a checkpoint counts only if its files match the manifest.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError
from rlpipe.runs.files import read_json, sync_to_disk, write_json

FORMAT = 1
MANIFEST = "manifest.json"


class Damaged(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    notes: dict[str, Any]

    @classmethod
    def verified(cls, path: Path) -> "Checkpoint":
        try:
            manifest = read_json(path / MANIFEST)
            if manifest.pop("digest") != _digest(manifest):
                raise Damaged(f"{MANIFEST} does not match its checksum")
            found = _checksums(path)
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise Damaged(f"{MANIFEST} cannot be read: {error}") from None
        if manifest["format"] > FORMAT:
            raise UserError(f"{path} was written by a newer rlpipe. Upgrade to open it.")
        for name, checksum in manifest["files"].items():
            if found.get(name) != checksum:
                raise Damaged(f"{name} is missing or does not match its checksum")
        return cls(path, manifest["step"], manifest["notes"])

    def arrays(self) -> dict[str, np.ndarray]:
        return _orbax().restore(self.path.resolve() / "state")


def steps_in(directory: Path) -> list[int]:
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdigit())


def write(
    path: Path, step: int, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any]
) -> None:
    """The checkpoint appears whole or not at all."""
    if path.exists():  # the same arrays, with newer notes
        _write_manifest(path, step, notes)
        return
    draft = path.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        _require_space(draft, arrays)
        # Orbax refuses empty arrays.
        _orbax().save(draft / "state", {name: a for name, a in arrays.items() if a.size})
        _write_manifest(draft, step, notes)
        for item in draft.rglob("*"):
            sync_to_disk(item)
        sync_to_disk(draft.rename(path).parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_space(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """When the disk fills up under Orbax, its threads bury the cause in their own tracebacks."""
    needed = 2**16 + sum(array.nbytes + 2**12 for array in arrays.values())
    if shutil.disk_usage(path).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def _write_manifest(path: Path, step: int, notes: Mapping[str, Any]) -> None:
    manifest = {"format": FORMAT, "step": step, "notes": notes, "files": _checksums(path)}
    write_json(path / MANIFEST, manifest | {"digest": _digest(manifest)})


def prune(directory: Path, keep: int, best: int | None) -> None:
    for step in steps_in(directory)[:-keep]:
        if step != best:
            # Renamed first: a kill must not leave half a checkpoint under a step's name.
            shutil.rmtree(directory / ".old", ignore_errors=True)
            shutil.rmtree((directory / str(step)).rename(directory / ".old"))


def latest(
    directory: Path, say: Callable[[str], None], set_aside: bool = False
) -> Checkpoint | None:
    """The newest checkpoint that is intact."""
    for step in reversed(steps_in(directory)):
        path = directory / str(step)
        try:
            return Checkpoint.verified(path)
        except Damaged as damage:
            action = "Passing it over"
            if set_aside:
                aside = path.rename(directory / f"damaged-{step}-{time.time_ns()}")
                action = f"Set it aside as {aside.name}"
            say(f"The checkpoint of step {step} is damaged: {damage}. {action}.")
    return None


def find(source: str | Path, which: str | int, say: Callable[[str], None] = print) -> Checkpoint:
    """`source` is a run's or a checkpoint's folder; `which` is latest, best or a step."""
    path = Path(source).expanduser()
    if not (path / MANIFEST).exists():
        directory = path / "checkpoints"
        newest = latest(directory, say)
        if newest is None:
            raise UserError(f"{path} holds no checkpoint. Name a run that has trained for a while.")
        if which == "best":
            which = newest.notes["best_step"] if newest.notes["best_step"] is not None else "latest"
        if which == "latest":
            return newest
        if which not in steps_in(directory):
            raise UserError(f"checkpoint.load: {path} has only the steps {steps_in(directory)}.")
        path = directory / str(which)
    try:
        return Checkpoint.verified(path)
    except Damaged as damage:
        raise UserError(f"{path} is damaged: {damage}. Choose another checkpoint.") from None


def _checksums(path: Path) -> dict[str, str]:
    files = sorted(file for file in (path / "state").rglob("*") if file.is_file())
    return {str(f.relative_to(path)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def _digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _orbax() -> Any:
    """A checkpointer that acts alone: of several ranks, only one writes, and each reads."""
    import jax
    import orbax.checkpoint as ocp

    # Its threads log a traceback for each error that it also raises, such as a full quota.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    rank = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=rank, active_processes={rank}, barrier_sync_key_prefix=f"rank{rank}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
