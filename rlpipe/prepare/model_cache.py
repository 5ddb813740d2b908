"""A disk cache of the built models of named robots, so that later runs skip the build.

A named robot has all its files in one folder. A user's file can refer to others anywhere, so a
model that reads one is never cached.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import mujoco
import numpy as np

import rlpipe
from rlpipe.config.changes import MODEL, under
from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten
from rlpipe.prepare.engine import build_for_engine
from rlpipe.robots.description import Description
from rlpipe.robots.load.source import locate
from rlpipe.scene import store
from rlpipe.system.caches import model_cache

KEPT = 16  # models; one with a real robot's meshes has up to 40 MB


def built_model(config: Config, folder: Path) -> Description:
    """Write the model into `folder`, from the cache if its inputs are unchanged."""
    task = config.task
    own_files = any(
        [config.robot.path, task.clip, task.policy, *(e.path for e in task.scene.values())]
    )
    own_tiles = any(not tile.target.startswith("rlpipe.") for tile in config.terrain.tiles)
    if own_files or own_tiles or config.terrain.path or task.make or not config.xla.cache:
        return build_for_engine(config, folder)
    key = _key(config)
    for kept in model_cache().glob(f"{key}-*"):
        with contextlib.suppress(OSError):  # another process may be deleting it
            shutil.copytree(kept, folder)
            if kept.name == f"{key}-{store.digest(folder)}":
                os.utime(kept)
                return store.load_description(folder)
        for damaged in (kept, folder):
            shutil.rmtree(damaged, ignore_errors=True)
    description = build_for_engine(config, folder)
    with contextlib.suppress(OSError):  # the run does not depend on a cache
        _keep(folder, f"{key}-{store.digest(folder)}")
    return description


def _key(config: Config) -> str:
    """A hash of all inputs of a build: settings, the robot's files, code and library versions."""
    read = [*MODEL, "export", "physics.engine"]
    if config.task.grasps:  # the grasp test varies the object as the events do
        read.append("task.events")
    values = [item for item in flatten(config.to_dict()).items() if under(item[0], read)]
    files = [*locate(config.robot).parent.rglob("*"), *Path(rlpipe.__file__).parent.rglob("*.py")]
    stats = [(file, (stat := file.stat()).st_size, stat.st_ctime_ns) for file in sorted(files)]
    inputs = values, stats, mujoco.__version__, np.__version__
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]


def _keep(model: Path, name: str) -> None:
    """Add a model to the cache, and evict the least recently used beyond `KEPT`."""
    home = model_cache()
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as draft:
        Path(shutil.copytree(model, Path(draft, name))).rename(home / name)
    for old in sorted(home.iterdir(), key=lambda kept: kept.stat().st_mtime)[:-KEPT]:
        shutil.rmtree(old, ignore_errors=True)
