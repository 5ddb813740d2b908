"""Deriving a config from a stored run's: for a resume, a repeat or a warm start."""

import re
from collections.abc import Collection
from operator import attrgetter
from typing import Any

from rlpipe.config.changes import FREE, ROBOT, differences, under
from rlpipe.config.migrate import first_defaults
from rlpipe.config.precedence import open_value
from rlpipe.config.recipes import with_cases
from rlpipe.config.schema import Config
from rlpipe.config.sections.task import ObservationTerm
from rlpipe.config.sizing import inherit_sizes, size_keys
from rlpipe.config.sources import CONF
from rlpipe.config.validate import updated, validate
from rlpipe.config.yaml_files import read_yaml

# Sections that are not inherited. `watchdog` is among them because debug profiles change it.
ONE_START = ("debug", "accept_changes", "watchdog", "device", "search", "identify")
LABELS = ("name", "notes", "tags")
# Merging never removes keys, so these choices must undo what the others of their group add.
NEUTRAL = ("realism=none", "terrain=flat")


def inherit(frozen: Config, overrides: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The stored values to compose on top of, and the overrides that remain to be applied."""
    typed = {line.partition("=")[0].lstrip("+"): line.partition("=")[2] for line in overrides}
    if typed.get("sizes_for", "null") not in ("null", frozen.sizes_for):
        frozen = updated(frozen, dict.fromkeys(size_keys(frozen)))
    values = {key: value for key, value in frozen.to_dict().items() if key not in ONE_START}
    del values["xla"]["clear_cache"]
    if frozen.launcher.kind == "slurm" and "launcher=slurm" in overrides:
        overrides = [line for line in overrides if line != "launcher=slurm"]
    else:
        del values["launcher"]

    kind = frozen.terrain.kind  # naming the run's own terrain again must not reset its settings
    if (
        frozen.terrain.is_uneven
        and "init_from" not in typed
        and (CONF / f"terrain/{kind}.yaml").exists()
    ):
        overrides = [line for line in overrides if line != f"terrain={kind}"]
    if "network" in typed:  # the former class's arguments may not fit the new one
        values["network"] |= {"actor": {}, "critic": {}}
    if "algorithm" in typed:
        values["algorithm"] = {}
    if typed.get("task.scene", "").startswith("["):  # Hydra cannot put a list over a mapping
        values["task"]["scene"] = None
    for choice in set(overrides) & set(NEUTRAL):
        for file in (CONF / choice.partition("=")[0]).rglob("*.yaml"):
            _undo(read_yaml(file)[1].get("task", {}), values["task"])
    return literal(values), overrides


def _undo(added: dict[str, Any], task: dict[str, Any]) -> None:
    """Remove from `task` what a group's choice added. Observation terms stay, as policy inputs."""
    base = read_yaml(CONF / "task/base.yaml")[1]
    for section, entries in added.items():
        if section != "observations":
            whole = [n for n, it in entries.items() if not isinstance(it, dict) or "_target_" in it]
            for name in entries.keys() - whole:  # further arguments of one of the task's own terms
                for key in entries[name]:
                    task[section].get(name, {}).pop(key, None)
            kept = {name: value for name, value in task[section].items() if name not in whole}
            task[section] = base[section] | kept
            continue
        for group, terms in entries.items():
            settings = {key for term in terms.values() if "_target_" not in term for key in term}
            for term in task[section][group].values():
                term |= {key: ObservationTerm.model_fields[key].default for key in settings}


def kept_values(stored: dict[str, Any], first_format: int) -> dict[str, Any]:
    """The defaults that a run began with, by dotted key, for keys added or retuned since.

    Repeating the run's original command would no longer produce these values.
    """
    return {k: v for k, v in first_defaults(stored, first_format).items() if not under(k, FREE)}


def same_choices(stored: Config, asked: Config) -> bool:
    """Whether two configs take their terms from the same YAML files."""
    choices = attrgetter("task.name", "recipe.name", "terrain.kind", "task.actuation.latency")
    return choices(stored) == choices(asked)


def is_kept(key: str, kept: Collection[str], given: Collection[str]) -> bool:
    """Whether a key keeps the run's value: it lies in `kept`, and the user has not `given` it."""
    return under(key, kept) and not under(key, given) and not any(under(g, [key]) for g in given)


def with_kept_values(config: Config, kept: dict[str, Any], given: Collection[str]) -> Config:
    """The config with a run's `kept_values` restored, except for the keys in `given`.

    A value is skipped if the config lacks its section.
    """

    def merged(key: str, stored: Any, asked: Any) -> Any:
        if is_kept(key, kept, given):
            return stored
        if under(key, given) or not (isinstance(stored, dict) and isinstance(asked, dict)):
            return asked
        names = [n for n in stored | asked if n in stored or not is_kept(f"{key}.{n}", kept, given)]
        return {n: merged(f"{key}.{n}", stored.get(n), asked.get(n)) for n in names}

    values = config.to_dict()
    for key, stored in kept.items():
        *parents, name = key.split(".")
        section: Any = values
        for parent in parents:
            section = (section or {}).get(parent)
        if isinstance(section, dict) and (name in section or is_kept(key, kept, given)):
            section[name] = merged(key, stored, section.get(name))
    return validate(values) if kept else config


def as_resolved(config: Config, frozen: Config) -> Config:
    """The config with its open values filled in from the stored config `frozen`."""
    if not frozen.recipe.cases:
        config = with_cases(config, frozen.recipe.conditions)
    return with_inferred(inherit_sizes(config, frozen), frozen)


def with_inferred(config: Config, frozen: Config) -> Config:
    """The config with the robot values inferred for `frozen`, if both have the same robot."""
    if config.inferred or any(under(key, ROBOT) for key in differences(frozen, config)):
        return config
    values = {key: getattr(frozen.robot, key.removeprefix("robot.")) for key in frozen.inferred}
    return updated(config, values | {"inferred": frozen.inferred}) if values else config


def without_inferred(config: Config) -> Config:
    """The config as it was before values were inferred from its robot."""
    return updated(config, {key: open_value(key) for key in config.inferred} | {"inferred": []})


def for_repeat(original: Config) -> Config:
    """The config from which a repeat of a run starts: the original, without folder and labels."""
    return updated(original, {"exp_dir": None, "name": None, "notes": None, "tags": []})


def for_child(parent: Config) -> Config:
    """The config from which a warm start begins, given the config of its `init_from` run."""
    changes: dict[str, Any] = {"init_from": None, "checkpoint.load": "latest"}
    if parent.debug.num_envs:  # a debug profile chose these sizes
        changes |= {"num_envs": None, "total_steps": None}
    if parent.learning.mirrors():  # the child's task or robot may be asymmetric
        changes[f"{parent.learning.KEY}.symmetry"] = None
    # Start at the final values of the parent's schedules, and drop losses whose weight ended at 0.
    ends = {key: plan.plain(parent.steps) for key, plan in parent.schedules.items()}
    if "ppo.ema_steps" in ends:  # the only count that can be scheduled
        ends["ppo.ema_steps"] = round(ends["ppo.ema_steps"])
    changes |= ends | {"schedules": {}}
    for name in parent.ppo.losses:
        if ends.get(f"ppo.losses.{name}.weight") == 0:
            changes[f"ppo.losses.{name}"] = None
    return updated(for_repeat(parent), changes)


def labels_of(config: Config) -> dict[str, Any]:
    """A run's name, notes and tags."""
    return {key: getattr(config, key) for key in LABELS}


def literal(value: Any) -> Any:
    """Escape each `${`, since a stored config is already resolved and has no interpolations."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
