"""Refusing overrides that would have no effect, given the other settings."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlpipe.config.changes import under
from rlpipe.config.schema import Config
from rlpipe.config.sections.algorithms import DISTILL, FIXED_BY_DISTILL
from rlpipe.config.sections.task import Task
from rlpipe.config.sections.terrain import MESHES, SHARED, Terrain
from rlpipe.config.sizing import size_keys
from rlpipe.config.targets import tile_arguments
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError, suggest


def require_effect(typed: Iterable[str], configs: Sequence[Config]) -> None:
    """Refuse a typed key that has no effect in any of a command's trials."""
    for key in typed:
        causes = (_why_ineffective(key, config) for config in configs)
        if (first := next(causes)) and all(causes):
            raise UserError(f"{key} would have no effect: {first}")


def _why_ineffective(key: str, config: Config) -> str | None:
    """The reason why a key has no effect, with the fix. None if it has an effect."""
    section, _, name = key.partition(".")
    if key in config.schedules:
        return f"schedules.{key} sets it. Leave one of them out."
    if section == "schedules":
        scheduled = name.removesuffix(".steps").removesuffix(".values")
        if scheduled.startswith("ppo.") and config.learning is config.algorithm:
            return "this algorithm has its keys under `algorithm`."
        return (
            _why_ineffective(scheduled, config.model_copy(update={"schedules": {}}))
            if name
            else None
        )
    if section == "ppo" and config.algorithm.name == DISTILL and name in FIXED_BY_DISTILL:
        return "algorithm=distill sets it. See algorithm.lr and algorithm.std."
    if section == "ppo" and config.learning is not config.algorithm:
        return config.learning.why_ineffective(name)
    if key == "algorithm.rollout_steps" and config.learning is not config.algorithm:
        return f"algorithm={config.algorithm.name} reads ppo.rollout_steps. Set that."
    if section == "terrain" and name not in ("", "kind"):
        return _why_terrain_key_is_unused(name.partition(".")[0], config.terrain)
    if section == "search" and name not in ("", "kind") and config.search.kind == "grid":
        return "add -m search=optuna, and a space."
    if section == "sizes" and config.learning.own_sizes():
        return f"this algorithm has sizes of its own. Set algorithm.{key}."
    if under(key, ["sizes", "algorithm.sizes", "robot.steps_factor"]):
        return _why_size_is_unused(key, config)
    if under(key, ["network.encoder"]) and not config.task.cameras:
        return "the task has no camera."
    if under(key, ["network.emphasis"]) and (groups := config.task.observations.groups):
        named = [n for n in config.network.emphasis if under(f"network.emphasis.{n}", [key])]
        return _unknown_term(named, {name for terms in groups.values() for name in terms})
    return _why_task_key_is_unused(name, config.task) if section == "task" else None


def _why_size_is_unused(key: str, config: Config) -> str | None:
    name, values = key.rpartition(".")[2], flatten(config.to_dict())
    ending = "total_steps" if name == "steps_factor" else name
    filled = [own for own in size_keys(config) if own.endswith(ending)]
    if filled and all(values[own] is not None for own in filled):
        return f"{filled[0]} is set, to {values[filled[0]]}. Change that."
    return None


def _why_terrain_key_is_unused(key: str, terrain: Terrain) -> str | None:
    if not terrain.is_uneven:
        return f"the ground is flat. Add terrain={'custom' if key == 'path' else 'rough'}."
    suffix = Path(terrain.path or "").suffix.lower()
    read = {
        "height_m": suffix == ".png",
        "scale": suffix not in ("", ".png"),
        **dict.fromkeys(("up", "max_faces"), suffix in MESHES),
        **dict.fromkeys(("levels", "tile_m", "seed", *SHARED), bool(terrain.tiles)),
    }
    if not read.get(key, True):
        source = f"a {suffix} file" if suffix else "a terrain of tiles"
        return f"it does not apply to {source}. See docs/terrain.md."
    uses = (
        key in tile_arguments(terrain, index) and key not in tile.params
        for index, tile in enumerate(terrain.tiles)
    )
    if key in SHARED and not any(uses):
        return f"no tile of terrain={terrain.kind} takes it."
    return None


def _why_task_key_is_unused(key: str, task: Task) -> str | None:
    if key == "clip_fps" and task.clip_fps and not task.clip:
        return "there is no clip. Add task.clip=FILE."
    if key == "withheld":
        return _unknown_term(task.withheld, task.observations.actor)
    if (
        key == "opponent.run"
        and task.opponent
        and task.opponent.run
        and task.opponent.kind != "run"
    ):
        return "add task.opponent.kind=run."
    if found := re.fullmatch(r"observations\.(\w+)\.(\w+)\.gate_speed", key):
        term = task.observations.groups.get(found[1], {}).get(found[2])
        return "the term has no gate." if term and term.gate_speed and not term.gate else None
    return None


def _unknown_term(names: Iterable[str], known: Iterable[str]) -> str | None:
    for name in names:
        if name not in known:
            return f"the task has no observation term '{name}'. {suggest(name, known)}"
    return None
