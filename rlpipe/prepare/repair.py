"""Repairing a damaged run folder. Replaced files are set aside, never deleted."""

import contextlib
import filecmp
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlpipe.config.inheritance import without_inferred
from rlpipe.config.validate import to_yaml
from rlpipe.errors import UserError
from rlpipe.prepare.engine import build_for_engine
from rlpipe.runs import recovery
from rlpipe.runs.checkpoints import Checkpoint, Damaged
from rlpipe.runs.files import set_aside, write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance import starts
from rlpipe.scene import store


def repair_records(folder: RunFolder) -> None:
    """Restore a damaged status.json, config.yaml or launch.yaml. The caller holds the lock."""
    config = folder.config()
    for file, fault in recovery.damage(folder).items():
        kept = ""
        if file == folder.status_file:
            folder.update_status()  # it reads what it can, and sets the file aside
        else:
            if file.exists():
                kept = f" The damaged file is kept as {set_aside(file).name}."
            folder.mark_current_format()
            write_text(file, to_yaml(config))
        folder.say(f"{fault}, and was restored from the other files in {folder.path}.{kept}")


def repair_model(folder: RunFolder, accept_changes: bool) -> None:
    """Rebuild model/ if it does not load. The caller holds the lock."""
    if not folder.model.exists() and folder.next_model.exists():  # killed during a model swap
        folder.next_model.rename(folder.model)
    with intact_model(folder, accept_changes) as model:
        if model != folder.model:
            if folder.model.exists():
                folder.say(f"The damaged model is kept as {set_aside(folder.model).name}.")
            shutil.copytree(model, folder.model)


def model_was_edited(folder: RunFolder) -> bool:
    """Whether model/ loads, and yet is not the one that the run last trained with."""
    trained = _trained_digest(folder)
    return (
        bool(trained) and trained != store.digest(folder.model) and not _fault(folder.model, folder)
    )


@contextlib.contextmanager
def intact_model(run: RunFolder, accept_changes: bool = False) -> Iterator[Path]:
    """Yield the run's model folder, or a temporary rebuild of it if it does not load.

    With `accept_changes`, the rebuild is accepted even if it cannot be shown to equal the original.
    """
    trained = _trained_digest(run)
    if trained == store.digest(run.model) or not (fault := _fault(run.model, run)):
        yield run.model
        return
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        if trained and _from_export(run, model) == trained:
            print(f"{fault}. The export's copy is used.", flush=True)
            yield model
            return
        shutil.rmtree(model, ignore_errors=True)
        try:
            build_for_engine(without_inferred(run.config()), model)
        except UserError as error:
            raise UserError(
                f"{fault}. Restore it from a copy, since it cannot be built anew: {error}"
            ) from None
        if not (accept_changes or _equals_original(model, run, trained)):
            raise UserError(
                f"{fault}, and its source now gives a different model. Restore model/ from a copy, "
                "or add accept_changes=true to take the new one."
            )
        print(f"{fault}. It was built anew from its source.", flush=True)
        yield model


def _fault(model: Path, run: RunFolder) -> str | None:
    """The reason why a run's model, with its copy of `task.policy`, does not load, or None."""
    try:
        if run.config().task.policy:
            Checkpoint.verified(model / store.POLICY)
    except Damaged as damage:
        return f"The copy of task.policy in {model} is damaged: {damage.cause}"
    return store.fault(model)


def _trained_digest(folder: RunFolder) -> str | None:
    start = starts.last_begun(folder)
    return start.record.get("model") if start else None


def _from_export(run: RunFolder, model: Path) -> str | None:
    """Reassemble the model from the export and the run's description, and return its digest."""
    try:
        shutil.copytree(run.export / store.ASSETS, model / store.ASSETS)
        for file in (run.export / store.SCENE, *run.export.glob(store.CLIP)):
            shutil.copy(file, model)
        shutil.copy(run.model / store.DESCRIPTION, model)
        store.copy_policy(run.model, model)
    except OSError:
        return None
    return store.digest(model)


def _equals_original(model: Path, run: RunFolder, trained: str | None) -> bool:
    if trained:
        return store.digest(model) == trained
    scenes = [place / store.SCENE for place in (run.model, run.export)]
    return any(s.is_file() and filecmp.cmp(s, model / store.SCENE, shallow=False) for s in scenes)
