"""Finding and checking the config keys that a curriculum or a schedule may change in training."""

import re
from typing import Any

import numpy as np

from rlpipe.config.schema import Config
from rlpipe.config.sections.algorithms import DISTILL, FIXED_BY_DISTILL
from rlpipe.config.validate import flatten, updated
from rlpipe.errors import UserError, suggest

# These keys decide shapes or timing when a program is traced.
FIXED = re.compile(r"task\.(observations\..*\.(history|delay)|.*\.(every_s|columns))")


def adjustable(config: Config) -> dict[str, Any]:
    """The dotted keys that can change without a new compilation, with their values."""
    left_out = {"curriculum", "opponent", "tests", "scene", "make", "cameras", "markers"}
    task = flatten(config.task.model_dump(mode="json", exclude=left_out), "task.")
    values = {k: v for k, v in task.items() if k.count(".") >= 2 and not FIXED.fullmatch(k)}
    values |= flatten(config.learning.schedulable(), f"{config.learning.KEY}.")
    if config.algorithm.name == DISTILL:
        values |= dict.fromkeys(f"ppo.{name}" for name in FIXED_BY_DISTILL)
        own = config.algorithm.stored_params
        values |= {f"algorithm.{name}": own.get(name) for name in ("lr", "imitation", "surrogate")}
    return {key: value for key, value in values.items() if _is_numeric(value)}


def check_ramps(config: Config) -> None:
    """Refuse a curriculum or a schedule for a key that cannot change, or with invalid values."""
    known = adjustable(config)
    for name, term in config.task.curriculum.items():
        own = {key: value for key, value in known.items() if key.startswith("task.")}
        _check(config, f"task.curriculum.{name}.key", term.key, [term.start, term.end], own)
        if term.key in config.schedules:
            raise UserError(f"{term.key} has a curriculum and a schedule. Remove one of them.")
    for key, schedule in config.schedules.items():
        _check(config, "schedules", key, schedule.values, known)
        for value in schedule.values:
            try:
                updated(config, {key: value})
            except UserError as error:
                raise UserError(f"schedules.{key}.values: {error}") from None


def _check(config: Config, owner: str, key: str, values: list[Any], known: dict[str, Any]) -> None:
    if key not in known:
        raise UserError(f"{owner}: {key} cannot be ramped. {suggest(key, known)}")
    _, group, name, *_ = f"{key}.".split(".")
    if group == "events" and config.task.events[name].mode == "startup":
        raise UserError(
            f"{owner}: a start-up event runs only once, so it cannot be ramped. Set "
            f"task.events.{name}.mode=reset."
        )
    if any(np.shape(value) != np.shape(known[key]) for value in values):
        raise UserError(f"{owner}: the values for {key} must look like {known[key]}.")


def _is_numeric(value: Any) -> bool:
    numbers = value if isinstance(value, list) and value else [value]
    return all(type(number) in (int, float) for number in numbers)
