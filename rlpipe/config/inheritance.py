"""What a command that names only a run takes over from that run's config."""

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

# Sections that hold for one start only. Debug profiles change the watchdog.
ONE_START = ("debug", "accept_changes", "watchdog", "device", "search")
LABELS = ("name", "notes", "tags")
# Merging a choice over a config adds keys but takes none away. These must undo their siblings.
NEUTRAL = ("realism=none", "terrain=flat")


def inherit(frozen: Config, overrides: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The values to start from, and the overrides that are still to be applied to them."""
    typed = {line.partition("=")[0].lstrip("+"): line.partition("=")[2] for line in overrides}
    if typed.get("sizes_for", "null") not in ("null", frozen.sizes_for):
        frozen = updated(frozen, dict.fromkeys(size_keys(frozen)))
    values = {key: value for key, value in frozen.to_dict().items() if key not in ONE_START}
    del values["xla"]["clear_cache"]
    if frozen.launcher.kind == "slurm" and "launcher=slurm" in overrides:
        overrides = [line for line in overrides if line != "launcher=slurm"]
    else:
        del values["launcher"]

    if "network" in typed:  # another class has other arguments
        values["network"] |= {"actor": {}, "critic": {}}
    if "algorithm" in typed:
        values["algorithm"] = {}
    if typed.get("task.scene", "").startswith("["):  # Hydra cannot put a list over a mapping
        values["task"]["scene"] = None
    for choice in set(overrides) & set(NEUTRAL):
        for file in (CONF / choice.partition("=")[0]).glob("*.yaml"):
            _undo(read_yaml(file)[1].get("task", {}), values["task"])
    return literal(values), overrides


def _undo(added: dict[str, Any], task: dict[str, Any]) -> None:
    """Take out of `task` what a choice adds. Observations stay: the policy has inputs for them."""
    base = read_yaml(CONF / "task/base.yaml")[1]
    for section, entries in added.items():
        if section != "observations":
            kept = {name: value for name, value in task[section].items() if name not in entries}
            task[section] = base[section] | kept
            continue
        for group, terms in entries.items():
            settings = {key for term in terms.values() if "_target_" not in term for key in term}
            for term in task[section][group].values():
                term |= {key: ObservationTerm.model_fields[key].default for key in settings}


def kept_values(stored: dict[str, Any], first_format: int) -> dict[str, Any]:
    """A run's values and sections, by dotted key, that its own command would no longer give it.

    These are the defaults that it began with, of keys that have been added or retuned since.
    """
    return {k: v for k, v in first_defaults(stored, first_format).items() if not under(k, FREE)}


def same_choices(stored: Config, asked: Config) -> bool:
    """Whether two configs take their terms from the same files, so that a run's can be kept."""
    choices = attrgetter("task.name", "recipe.name", "terrain.kind", "task.actuation.latency")
    return choices(stored) == choices(asked)


def is_kept(key: str, kept: Collection[str], given: Collection[str]) -> bool:
    """Whether a key has the run's value: it lies in `kept`, and the user has not `given` it now."""
    return under(key, kept) and not under(key, given) and not any(under(g, [key]) for g in given)


def with_kept_values(config: Config, kept: dict[str, Any], given: Collection[str]) -> Config:
    """The config with a run's `kept_values` where it has their section, but for the keys given."""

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
    """The config with what it leaves open filled in as it was for a run."""
    if not frozen.recipe.cases:
        config = with_cases(config, frozen.recipe.conditions)
    return with_inferred(inherit_sizes(config, frozen), frozen)


def with_inferred(config: Config, frozen: Config) -> Config:
    """The config with the values that were inferred for a run, if it has that run's robot."""
    if config.inferred or any(under(key, ROBOT) for key in differences(frozen, config)):
        return config
    values = {key: getattr(frozen.robot, key.removeprefix("robot.")) for key in frozen.inferred}
    return updated(config, values | {"inferred": frozen.inferred}) if values else config


def without_inferred(config: Config) -> Config:
    """The config as it was before values were inferred from its robot."""
    return updated(config, {key: open_value(key) for key in config.inferred} | {"inferred": []})


def for_repeat(original: Config) -> Config:
    """What a new run takes over from a run that it repeats."""
    return updated(original, {"exp_dir": None, "name": None, "notes": None, "tags": []})


def for_child(parent: Config) -> Config:
    """What a new run takes over from the run that its `init_from` names."""
    changes: dict[str, Any] = {"init_from": None, "checkpoint.load": "latest"}
    if parent.debug.num_envs:  # these sizes were a trial run's
        changes |= {"num_envs": None, "total_steps": None}
    if parent.learning.mirrors():  # the child's task or robot may favour a side
        changes[f"{parent.learning.KEY}.symmetry"] = None
    # It goes on from where the parent's schedules end, without the losses that have faded out.
    ends = {key: plan.plain(parent.steps) for key, plan in parent.schedules.items()}
    changes |= ends | {"schedules": {}}
    for name in parent.ppo.losses:
        if ends.get(f"ppo.losses.{name}.weight") == 0:
            changes[f"ppo.losses.{name}"] = None
    return updated(for_repeat(parent), changes)


def labels_of(config: Config) -> dict[str, Any]:
    """A run's name, notes and tags."""
    return {key: getattr(config, key) for key in LABELS}


def literal(value: Any) -> Any:
    """A frozen config is resolved, so a `${` in it is text and no interpolation."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
