"""Defaults that depend on the device. They are chosen without importing JAX."""

import math
import os
from typing import Any, Literal

from rlpipe.config.schema import Config
from rlpipe.config.sections.base import Size
from rlpipe.config.validate import flatten, updated
from rlpipe.errors import UserError
from rlpipe.system.resources import accelerator_plugins, visible_gpus


def choose_device(config: Config) -> Literal["cpu", "gpu"]:
    """The device to train on. `auto` is a GPU if the Slurm job or this machine has one."""
    if config.device != "auto":
        return config.device
    if config.launcher.kind == "slurm":
        return "gpu" if config.launcher.gpus_per_node else "cpu"
    allowed = os.environ.get("JAX_PLATFORMS") != "cpu"
    return "gpu" if allowed and visible_gpus() and accelerator_plugins() else "cpu"


def inherit_sizes(config: Config, frozen: Config) -> Config:
    """Fill in the sizes, engine and symmetry that `config` leaves open from a stored config."""
    asked, kept = flatten(config.to_dict()), flatten(frozen.to_dict())
    keys = {*size_keys(config), "sizes_for", "physics.engine"}
    keys |= {f"{config.learning.KEY}.{key}" for key in config.learning.SIZED}
    if config.sizes_for not in (None, frozen.sizes_for):
        keys -= set(size_keys(config))
    left_open = [key for key in keys & set(kept) if asked[key] in (None, "auto")]
    return updated(config, {key: kept[key] for key in left_open})


def size_keys(config: Config) -> list[str]:
    """The keys that `sizes` fills in where they are null."""
    counts = ["num_envs", "total_steps", f"{config.learning.KEY}.rollout_steps"]
    return [*counts, *size_of(config).defaults()]


def size_of(config: Config) -> Size:
    """The entry of `sizes` that applies: that of `sizes_for`, or else of the run's device."""
    sizes = config.learning.own_sizes() or config.sizes
    return sizes[config.sizes_for or choose_device(config)]


def sized(config: Config, steps_factor: float = 1, trains: bool = True) -> Config:
    """The config with its device named and the sizes that were left open filled in.

    If it `trains`, sizes that the algorithm cannot work with are refused.
    """
    device = choose_device(config)
    size, rules = size_of(config), config.learning
    worlds = config.num_envs or config.debug.num_envs or size.num_envs
    rollout_steps = rules.rollout_steps or size.rollout_steps
    steps = round(size.total_steps * steps_factor)
    if config.debug.iterations:
        steps = config.debug.iterations * worlds * rollout_steps
    changes: dict[str, Any] = {
        "device": device,
        "num_envs": worlds,
        f"{rules.KEY}.rollout_steps": rollout_steps,
        "total_steps": config.total_steps or steps,
    }
    given = flatten(config.to_dict())
    config = updated(config, changes | {k: given[k] or v for k, v in size.defaults().items()})
    if not trains:
        return config
    if config.debug.num_envs:
        config = updated(config, config.learning.shrunk(worlds))
    if reason := config.learning.size_problem(worlds):
        raise UserError(reason)
    parts = config.learning.parts()
    require_multiple(
        worlds,
        parts // math.gcd(parts, rollout_steps),
        f"{worlds} worlds x {rollout_steps} steps ({rules.KEY}.rollout_steps) do not divide "
        f"into {parts} {rules.KEY}.minibatches",
    )
    return config


def require_multiple(worlds: int, unit: int, reason: str) -> None:
    """Raise unless `worlds` is a multiple of `unit`, and suggest the nearest `num_envs`."""
    if worlds % unit:
        nearest = max(unit, round(worlds / unit) * unit)
        raise UserError(
            f"num_envs={worlds}: {reason}. The nearest that works is num_envs={nearest}."
        )
