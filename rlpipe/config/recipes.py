"""Applying a recipe's cases, once it is known which conditions hold for a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlpipe.config.changes import under
from rlpipe.config.ramps import adjustable
from rlpipe.config.schema import Config
from rlpipe.config.sections.algorithms import DISTILL, Ppo
from rlpipe.config.sections.schedules import by_dotted_key
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import flatten, set_key, updated, validate
from rlpipe.errors import UserError, suggest

CONDITIONS = (
    *("biped", "multiped", "wheels", "no_legs", "cpu", "gpu"),
    *("warm_start", "other_algorithm", "distill", "own_actions"),
)


def conditions_of(config: Config, body: str) -> list[str]:
    """The `CONDITIONS` that hold for a run whose robot has this kind of body."""
    holds = {
        "warm_start": config.init_from,
        "other_algorithm": config.algorithm.name != Ppo.KEY,
        "distill": config.algorithm.name == DISTILL,
        "own_actions": config.task.actions or config.robot.control != "position",
    }
    device = config.sizes_for or choose_device(config)
    return [body, device, *(name for name, value in holds.items() if value)]


def with_cases(config: Config, conditions: Sequence[str]) -> Config:
    """Apply, in order, the recipe's cases whose conditions all hold, and empty `recipe.cases`.

    Each scheduled key is set to its schedule's first value.
    """
    values = config.to_dict()
    for name, case in config.recipe.cases.items():
        for unknown in set(needs := name.split("+")) - set(CONDITIONS):
            advice = suggest(unknown, CONDITIONS)
            raise UserError(f"recipe.cases.{name}: there is no condition {unknown}. {advice}")
        if set(needs) <= set(conditions):
            _apply(case, values)
    values["recipe"] |= {"conditions": list(conditions), "cases": {}}
    config = validate(values)
    known, schedules = adjustable(config), config.schedules
    if "other_algorithm" in conditions:  # drop the recipe's PPO schedules that do not apply
        schedules = {k: plan for k, plan in schedules.items() if k in known or k[:4] != "ppo."}
    first = {key: plan.plain(0) for key, plan in schedules.items()}
    first = {k: v for k, v in first.items() if k in known and np.shape(v) == np.shape(known[k])}
    return updated(config, {"schedules": schedules} | first) if config.schedules else config


def with_pending_cases(config: Config, body: str) -> Config:
    """A stored config with any cases of its recipe applied, for a robot with this kind of body.

    Only a migrated config still has cases, since a migration does not see the robot.
    """
    return with_cases(config, conditions_of(config, body)) if config.recipe.cases else config


def _apply(case: dict[str, Any], values: dict[str, Any]) -> None:
    """Apply one case to `values`. A term that they lack is skipped, unless given a `_target_`."""
    changes = flatten({key: value for key, value in case.items() if key != "schedules"})
    new = [key.removesuffix("._target_") for key in changes if key.endswith("._target_")]
    for key, value in changes.items():
        section = key.rpartition(".")[0]
        if not section or under(key, new) or _has(values, section):
            set_key(values, key, value)
    own = {k: v for k, v in by_dotted_key(case.get("schedules")).items() if _has(values, k)}
    removed = [key for key, value in changes.items() if value is None]
    schedules = (values["schedules"] or {}) | own
    values["schedules"] = {key: plan for key, plan in schedules.items() if not under(key, removed)}


def _has(values: Any, key: str) -> bool:
    for part in key.split("."):
        values = values.get(part) if isinstance(values, dict) else None
    return values is not None
