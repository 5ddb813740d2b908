"""The checkpoints of other runs that a run keeps a copy of: its parent, and `Config.links`.

A new run takes these copies, and the model, from the run that it builds on. But a path that the
command itself gives is read from disk, as long as it still exists.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from rlpipe.config.changes import under
from rlpipe.config.overrides import ENTITY_PATH, PATH_KEYS
from rlpipe.config.schema import Config
from rlpipe.config.sections.base import Link
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.files import set_aside
from rlpipe.runs.folder import Origin, RunFolder


def resolved(path: object) -> str:
    """A config's path, absolute and without symbolic links."""
    return str(Path(str(path)).expanduser().resolve())


def resolved_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys among `values` that name files or folders, with their paths resolved."""
    return {
        key: list(map(resolved, value)) if isinstance(value, list) else resolved(value)
        for key, value in values.items()
        if value and (key in PATH_KEYS or ENTITY_PATH.fullmatch(key))
    }


def is_typed(key: str, path: str | None, typed: Collection[str]) -> bool:
    """Whether one of the `typed` keys gives the path under `key`, and that path exists."""
    sections = [name for name in typed if "." in name or name == key]  # `task=x` names no file
    return bool(path and under(key, sections) and os.path.exists(os.path.expanduser(path)))


def model_files(config: Config) -> list[tuple[str, str]]:
    """The files and folders that the model is built from, each with the key that names it."""
    files = [
        (config.robot.path, "robot.path"),
        (config.task.policy, "task.policy"),
        (config.terrain.path, "terrain.path"),
        *((path, f"robot.packages.{name}") for name, path in config.robot.packages.items()),
        *((entity.path, f"task.scene.{name}.path") for name, entity in config.task.scene.items()),
        *((path, "task.clip") for path in config.task.clip or []),
    ]
    return [(path, key) for path, key in files if path]


def names_model_file(config: Config, typed: Collection[str]) -> bool:
    """Whether the `typed` keys name a file that the model is built from."""
    return any(is_typed(key, path, typed) for path, key in model_files(config))


def find_parent(config: Config, origin: Origin) -> tuple[Path | None, dict[str, object]]:
    """The checkpoint that `init_from` names, and its lineage for status.json."""
    if not config.init_from:
        return None, {}
    if origin.repeats and origin.run and not is_typed("init_from", config.init_from, origin.typed):
        original = origin.run.config()
        if (original.init_from, original.checkpoint.load) == (
            config.init_from,
            config.checkpoint.load,
        ):
            return Checkpoint.verified(origin.run.parent).path, origin.run.status().get(
                "lineage", {}
            )
    parent = checkpoints.find(config.init_from, config.checkpoint.load)
    lineage: dict[str, object] = {"path": str(parent.path.resolve()), "step": parent.step}
    runs = [run for run in map(RunFolder, parent.path.resolve().parents[:3]) if run.is_ours()]
    lineage |= {key: run.status()[key] for run in runs[:1] for key in ("uid", "mlflow_run_id")}
    return parent.path, lineage


def find_linked(
    links: Mapping[str, Link], origin: Origin, load: Literal["latest", "best"] | int
) -> dict[str, Path]:
    """The checkpoint that each link names, or the origin run's copy of it, by the link's name."""
    run, found = origin.run, {}
    for name, link in links.items():
        if run and run.config().links.get(name) == link and not is_typed(*link, origin.typed):
            found[name] = Checkpoint.verified(run.linked[name]).path
        else:
            found[name] = checkpoints.find(link.path, load).path
    return found


def swap_copy(folder: RunFolder, copy: Path, source: Path) -> None:
    """Replace the run's `copy` of a checkpoint with `source`, and set the old copy aside."""
    if source.resolve() != copy:
        if copy.exists():
            folder.say(f"The former {copy.name} is kept as {set_aside(copy, 'replaced').name}.")
        replace_copy(copy, source)


def replace_copy(target: Path, source: Path | None) -> None:
    """Delete `target`, and copy `source` there if given. The run must not have trained with it."""
    if source is None or source.resolve() != target:
        shutil.rmtree(target, ignore_errors=True)
        if source:
            checkpoints.copy(source, target)
        if (target / checkpoints.MANIFEST).exists():
            checkpoints.drop_site(target)
