"""Keeping trials comparable, by detecting changes in the files and code that they share."""

import contextlib
import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlpipe.config.changes import FREE, under
from rlpipe.config.inheritance import without_inferred
from rlpipe.config.schema import Config
from rlpipe.errors import UserError
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.prepare.folder import planned
from rlpipe.prepare.linked_files import find_linked, find_parent, model_files, resolved
from rlpipe.prepare.resume import has_begun
from rlpipe.runs.checkpoints import MANIFEST, Checkpoint
from rlpipe.runs.files import read_json
from rlpipe.runs.folder import Origin, RunFolder, find_runs
from rlpipe.runs.provenance import starts
from rlpipe.runs.provenance.code import targets
from rlpipe.scene import store

Input = tuple[str, str]  # its kind (model, code or checkpoint), and its path or name


def require_same_inputs(place: Path, new: Sequence[tuple[Config, Origin]]) -> None:
    """Raise UserError if an input that new trials share with the runs in `place` has changed.

    Each file of the model, each term and each checkpoint is compared with the newest run that used
    it. So a change that was accepted once is not refused again.
    """
    unchecked = {item: origin for config, origin in new for item in _inputs(config)}
    for run in sorted(find_runs(place), key=_creation_time, reverse=True):
        shared = [item for item in _inputs(run.config()) if item in unchecked]
        if not shared or not (has_begun(run) or run.is_live() or queued_state(run)):
            continue
        if changes := list(_changes(run, shared, unchecked[shared[0]])):
            raise UserError(
                f"Since the trial {run.path.name} in {place} began, {' and '.join(changes)} has "
                "changed. Undo the change, name another exp_dir, or add accept_changes=true to "
                "run the new trials in this folder anyway."
            )
        for item in shared:
            del unchecked[item]


def _inputs(config: Config) -> list[Input]:
    """The files, checkpoints and code that a run reads, other than rlpipe's built-in models."""
    robot = config.robot
    checkpoints = [config.init_from, *(link.path for link in config.links.values())]
    found = [("model", resolved(file)) for file, _ in model_files(config)]
    found += [("model", robot.menagerie)] if robot.menagerie and not robot.path else []
    found += [("checkpoint", resolved(folder)) for folder in checkpoints if folder]
    found += [("code", name) for key, name in targets(config.to_dict()) if not under(key, FREE)]
    return list(dict.fromkeys(found))


def _creation_time(run: RunFolder) -> float:
    scene = run.model / store.SCENE
    return scene.stat().st_mtime if scene.exists() else 0


def _changes(run: RunFolder, shared: list[Input], origin: Origin) -> Iterator[str]:
    """Describe each shared input that has changed since `run` began.

    An unreadable input is skipped, since the trial that needs it reports the error.
    """
    asked = without_inferred(config := run.config())
    if files := [name for kind, name in shared if kind == "model"]:
        with contextlib.suppress(UserError), planned(asked, origin.run, origin.typed) as plan:
            if (run.model / store.SCENE).exists() and not _same_model(plan.model, run.model):
                yield f"the model, clip or policy from {', '.join(files)}"
    if code := [name for kind, name in shared if kind == "code"]:
        for term in starts.changed_code(starts.last_begun(run), config)[0]:
            if any(term.endswith(f"({name})") for name in code):
                yield f"the code of {term}"
    if any(kind == "checkpoint" for kind, _ in shared):
        with contextlib.suppress(UserError):
            sources = {"init_from": (find_parent(config, origin)[0], run.parent)}
            for name, path in find_linked(config.links, origin, config.checkpoint.load).items():
                sources[config.links[name].key] = path, run.linked[name]
            for key, (source, copy) in sources.items():
                if source and not _same_checkpoint(source, copy):
                    yield f"the checkpoint of {key}"


def _same_model(one: Path, other: Path) -> bool:
    """Whether two model folders have equal scenes, assets, clips and frozen policies."""
    assets = [f"{store.ASSETS}/{file.name}" for file in (one / store.ASSETS).glob("*")]
    parts = store.SCENE, store.CLIP, f"{store.POLICY}/{MANIFEST}", *assets
    names = [name for name in parts if (one / name).exists()]
    return filecmp.cmpfiles(one, other, names, shallow=False)[0] == names


def _same_checkpoint(source: Path, copy: Path) -> bool:
    Checkpoint.verified(copy)  # raises if the copy is damaged, and so cannot be compared
    manifests = [read_json(path / MANIFEST) for path in (source, copy)]
    return manifests[0]["files"] == manifests[1]["files"]
