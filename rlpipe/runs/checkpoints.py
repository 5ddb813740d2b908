"""Checkpoints: named arrays in Orbax's format, and a manifest with a checksum of each file.

Orbax alone would silently restore a flipped bit, and list a truncated checkpoint as its latest. So
a checkpoint is used only if its files match the manifest. A replay buffer is large, and only
resuming needs it, so it has its own folder and checksums, and only the newest checkpoints keep it.
"""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.concealment import without_site
from rlpipe.errors import UserError
from rlpipe.runs.files import read_json, read_record, sync_to_disk, write_json
from rlpipe.runs.migrations import migrate_arrays, migrate_notes

log = logging.getLogger(__name__)

FORMAT = 3
MANIFEST = "manifest.json"
STATE, BUFFER = "state", "buffer"  # the folders of the arrays
IN_BUFFER = "experience.buffer."  # how the names of a replay buffer's arrays begin
BUFFERS_KEPT = 2  # the older one serves if the newest checkpoint is damaged


class Damaged(UserError):
    """A checkpoint's files do not match its manifest."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"The checkpoint {path} is damaged: {cause}. Restore it from a copy, or use another."
        )
        self.cause = cause


@dataclass(frozen=True)
class Checkpoint:
    """A saved training state. `notes` holds the config and the state kept outside JAX."""

    path: Path
    step: int
    notes: dict[str, Any]
    format: int = FORMAT

    @classmethod
    def verified(cls, path: Path) -> "Checkpoint":
        """Open the checkpoint in a folder. Raises Damaged if any checksum differs."""
        try:
            manifest = read_json(path / MANIFEST)
            if manifest.pop("digest") != _digest(manifest):
                raise Damaged(path, f"{MANIFEST} does not match its checksum")
            found = _checksums(path, STATE)
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise Damaged(path, f"{MANIFEST} cannot be read: {error}") from None
        if manifest["format"] > FORMAT:
            raise UserError(f"{path} was written by a newer rlpipe. Upgrade to open it.")
        for name, checksum in manifest["files"].items():
            if found.get(name) != checksum:
                raise Damaged(path, f"{name} is missing or does not match its checksum")
        version = manifest["format"]
        return cls(path, manifest["step"], migrate_notes(manifest["notes"], version), version)

    def arrays(self) -> dict[str, np.ndarray]:
        """Load all arrays but the replay buffer's, by their dotted paths in the training state."""
        stored = _orbax().restore(self.path.resolve() / STATE)
        return migrate_arrays(stored, self.format, self.notes)

    def buffer(self) -> dict[str, np.ndarray] | None:
        """Load the replay buffer's arrays. Returns None if they are missing or damaged."""
        listed = read_json(self.path / MANIFEST).get(BUFFER)
        if not listed or listed != _checksums(self.path, BUFFER):
            return None
        return _orbax().restore(self.path.resolve() / BUFFER)


def steps_in(directory: Path) -> list[int]:
    """The steps that have a checkpoint folder, intact or not, in ascending order."""
    names = [path.name for path in directory.glob("*")]
    return sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))


def write(
    path: Path, step: int, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any]
) -> None:
    """Write a checkpoint atomically. If it exists already, only its notes are updated."""
    if path.exists():  # the arrays of a step never change
        manifest = read_json(path / MANIFEST)
        if manifest["format"] == FORMAT:  # an older one stays as it was written
            _write_manifest(path, manifest | {"notes": notes})
        return
    draft = path.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        _require_space(draft, arrays)
        kept = {name: it for name, it in arrays.items() if it.size}  # Orbax refuses empty arrays
        buffer = {name: kept.pop(name) for name in list(kept) if name.startswith(IN_BUFFER)}
        _orbax().save(draft / STATE, kept)
        manifest = {"format": FORMAT, "step": step, "notes": notes}
        if buffer:
            _orbax().save(draft / BUFFER, buffer)
            manifest[BUFFER] = _checksums(draft, BUFFER)
        _write_manifest(draft, manifest | {"files": _checksums(draft, STATE)})
        for item in draft.rglob("*"):
            sync_to_disk(item)
        sync_to_disk(draft.rename(path).parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_space(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Raise ENOSPC before saving: Orbax's threads would bury it in their own tracebacks."""
    needed = 2**16 + sum(array.nbytes + 2**12 for array in arrays.values())
    if shutil.disk_usage(path).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def _write_manifest(path: Path, manifest: Mapping[str, Any]) -> None:
    signed = {key: value for key, value in manifest.items() if key != "digest"}
    write_json(path / MANIFEST, signed | {"digest": _digest(signed)})


def copy(source: Path, target: Path) -> None:
    """Copy a checkpoint's folder without its replay buffer."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(BUFFER), dirs_exist_ok=True)


def drop_site(path: Path) -> None:
    """Remove the settings that may hold secrets from the config in a copied checkpoint."""
    manifest = read_json(path / MANIFEST)
    manifest["notes"]["config"] = without_site(manifest["notes"]["config"])
    path.chmod(0o700 | path.stat().st_mode)
    _write_manifest(path, manifest)


def prune(directory: Path, keep: int, best: int | None) -> None:
    """Delete all but the newest `keep` checkpoints, the best, and those with a user's files."""
    for step in steps_in(directory)[:-keep]:
        if step != best and _has_no_foreign_files(directory / str(step)):
            # Renamed first: a kill must not leave half a checkpoint under a step's name.
            shutil.rmtree(directory / ".old", ignore_errors=True)
            shutil.rmtree((directory / str(step)).rename(directory / ".old"))
    for step in steps_in(directory)[:-BUFFERS_KEPT]:
        if _has_no_foreign_files(directory / str(step)):
            shutil.rmtree(directory / str(step) / BUFFER, ignore_errors=True)


def _has_no_foreign_files(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    manifest = read_record(path / MANIFEST, files=dict)
    own = {MANIFEST, *manifest["files"], *manifest.get(BUFFER, ())} if manifest else set()
    return all(file.is_dir() or str(file.relative_to(path)) in own for file in path.rglob("*"))


def scan(directory: Path) -> tuple[Checkpoint | None, dict[int, str]]:
    """Find the newest intact checkpoint. Also returns the fault of each newer one, by step."""
    faults: dict[int, str] = {}
    for step in reversed(steps_in(directory)):
        try:
            checkpoint = Checkpoint.verified(directory / str(step))
        except Damaged as damage:
            cause = damage.cause
        else:
            if checkpoint.step == step:
                return checkpoint, faults
            cause = f"it holds step {checkpoint.step}"
        faults[step] = f"The checkpoint of step {step} is damaged: {cause}."
    return None, faults


def latest(directory: Path, set_aside: bool = False) -> Checkpoint | None:
    """The newest intact checkpoint. Newer ones get a warning, and `set_aside` renames them."""
    checkpoint, faults = scan(directory)
    for step, fault in faults.items():
        action = "Skipping it"
        if set_aside:
            aside = (directory / str(step)).rename(directory / f"damaged-{step}-{time.time_ns()}")
            action = f"Set it aside as {aside.name}"
        log.warning(f"{fault} {action}.")
    return checkpoint


def find(source: str | Path, which: str | int, quiet: bool = False) -> Checkpoint:
    """The checkpoint that `which` picks (latest, best or a step) in a run's folder.

    `source` may also be a checkpoint's own folder. With `quiet`, damaged ones get no warning.
    """
    path = Path(source).expanduser()
    if not ((path / MANIFEST).exists() or (path / STATE).is_dir()):
        directory = path / "checkpoints"
        newest = scan(directory)[0] if quiet else latest(directory)
        if newest is None:
            raise UserError(
                f"{path} holds no checkpoint that is intact. Name a run that has trained for a "
                "while, or restore its checkpoints/ from a copy."
            )
        if which == "best":
            which = newest.notes["best_step"] if newest.notes["best_step"] is not None else "latest"
        if which == "latest":
            return newest
        if which not in steps_in(directory):
            raise UserError(f"checkpoint.load: {path} has only the steps {steps_in(directory)}.")
        path = directory / str(which)
    return Checkpoint.verified(path)


def _checksums(path: Path, part: str) -> dict[str, str]:
    def checksum(file: Path) -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    files = sorted(file for file in (path / part).rglob("*") if file.is_file())
    return {str(file.relative_to(path)): checksum(file) for file in files}


def _digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _orbax() -> Any:
    """A checkpointer that does not synchronise ranks: one rank writes, and each reads alone."""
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
