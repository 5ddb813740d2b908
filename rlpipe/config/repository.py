"""Hydra's composition over one command's files, without Hydra's global state.

`hydra.compose` needs the process's single Hydra instance, and mixes in its ConfigStore and
plug-ins, which belong to the program that calls rlpipe. So this module calls Hydra's two underlying
steps itself: expanding the defaults lists, and applying the overrides.
"""

import functools
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import DefaultsList, create_defaults_list
from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf, open_dict

from rlpipe.config.concealment import conceal_composed
from rlpipe.config.precedence import Stated, apply_precedence
from rlpipe.config.sources import CONF
from rlpipe.config.validate import flatten, nest
from rlpipe.config.yaml_files import MAX_VALUES, TOO_LARGE, count_values, read_yaml
from rlpipe.errors import UserError

TOP = "top_config"  # the name of a top config that is not rlpipe's own
MAX_INCLUDES = 1000
PREAMBLE = re.compile(r"\s*(---|%YAML[ .\d]+)?\s*(#.*)?")
PACKAGE = re.compile(r"\s*#\s*@package\s+(\S+)\s*")
# The keys that a typed built-in choice fixes, whatever the task or the top-level file says. The
# choice's other keys are defaults, which those two may override.
FIXED_BY_CHOICE = {
    "algorithm": ("_target_", "name"),
    "launcher": ("kind",),
    "network": ("actor",),
    "physics": ("engine",),
    "render": ("backend",),
    "search": ("kind",),
    "terrain": ("kind",),
    "tracking": ("enabled",),
}
FIXED_WHOLE = ("ppo",)  # a typed choice in these groups fixes all of its keys


@dataclass(frozen=True)
class Layer:
    """One YAML file, or the top-level config. `values` excludes its defaults list."""

    values: Any
    defaults: Any
    package: str | None = None
    file: Path | None = None

    @property
    def is_users(self) -> bool:
        """Whether the layer comes from the user, and not from rlpipe's conf/."""
        return not (self.file and self.file.is_relative_to(CONF))


@dataclass(frozen=True)
class Merged:
    """The result of merging the YAML files and the overrides."""

    values: dict[str, Any]
    given: frozenset[str]  # the dotted keys that the user set, by typing or in a file
    files: tuple[Path, ...]  # those of the user's files that went into it


class Repository(ConfigRepository):
    """A Hydra repository of the YAML files in `folders`. Earlier folders take precedence."""

    def __init__(self, folders: list[Path], top: dict[str, Any] | None) -> None:
        self.folders, self.sources = folders, []
        self.primary = "config" if top is None else TOP
        self.layers = {} if top is None else {TOP: _layer(top)}
        self.loads = Counter[str]()

    def layer(self, name: str) -> Layer | None:
        """The layer that a defaults list names, as in `task/walking`, or None if there is none."""
        if name not in self.layers:
            # rlpipe's config.yaml and settings.yaml come first: a user's may be another program's.
            folders = self.folders if "/" in name else [CONF, *self.folders]
            files = (folder / f"{name.removesuffix('.yaml')}.yaml" for folder in folders)
            if not (file := next(filter(os.path.isfile, files), None)):
                return None
            text, values = read_yaml(file)
            self.layers[name] = _layer(values, _package(text), file)
        return self.layers[name]

    def load_config(self, config_path: str) -> ConfigResult | None:
        self.loads[config_path] += 1
        if self.loads.total() > MAX_INCLUDES:
            raise RecursionError
        if not (layer := self.layer(config_path)):
            return None
        stub = OmegaConf.create({"defaults": layer.defaults})
        listed = self._extract_defaults_list(config_path, stub)
        defaults = self._create_defaults_list(config_path, listed)
        return ConfigResult("rlpipe", config_path, stub, {"package": layer.package}, defaults)

    def config_exists(self, config_path: str) -> bool:
        return self.layer(config_path) is not None

    def group_exists(self, config_path: str) -> bool:
        return any(os.path.isdir(folder / config_path) for folder in self.folders)

    def expand(self, overrides: list[Override]) -> DefaultsList:
        """The layers in the order in which they are merged, and the overrides of single keys."""
        try:
            return create_defaults_list(self, self.primary, overrides, False, False)
        except RecursionError:
            often = [self.layers[name].file for name, count in self.loads.items() if count > 10]
            raise UserError(
                "The `defaults` lists include each other in a cycle, or too many files: see "
                f"{', '.join(map(str, often[:5] or self.folders[:1]))}. A file of yours that has "
                "the name of a built-in one replaces it, so to extend that, choose another name."
            ) from None


def merge(folders: list[Path], top: dict[str, Any] | None, overrides: list[Override]) -> Merged:
    """Compose `top`, or else rlpipe's config.yaml, and resolve its interpolations."""
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    repository = Repository(folders, top)
    listed = repository.expand(overrides)
    layers = [(entry, repository.layers[str(entry.config_path)]) for entry in listed.defaults]
    sizes = itertools.accumulate(count_values(layer.values) for _, layer in layers)
    if any(size > MAX_VALUES for size in sizes):
        raise UserError(f"With all that its `defaults` include, the config {TOO_LARGE}.")
    config, typed, stated = OmegaConf.create(), set[str](), list[Stated]()
    for entry, layer in layers:
        values = _placed(entry, layer)
        config.merge_with(values)
        stated.append(Stated(flatten(values), layer.is_users))
    for override in overrides:
        if override not in listed.config_overrides and not override.is_delete():
            typed.update(_reapply_choice(config, override, layers))
    OmegaConf.set_struct(config, True)
    for override in listed.config_overrides:
        ConfigLoaderImpl._apply_overrides_to_config([override], config)
        if not override.is_delete():
            _apply_empty_mappings(config, override.key_or_group, override.value())
        typed.update(flatten({override.key_or_group: override.value() or None}))
    stated.append(Stated(typed, by_user=True))
    count_values(OmegaConf.to_container(config), resolving=True)
    resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    files = [layer.file for _, layer in layers if layer.file and layer.is_users]
    merged = conceal_composed(config, resolved)
    apply_precedence(merged, stated)
    given = frozenset(key for layer in stated if layer.by_user for key in layer.keys)
    return Merged(merged, given, tuple(dict.fromkeys(files)))


def _layer(values: Any, package: str | None = None, file: Path | None = None) -> Layer:
    """Build a `Layer`, leaving out the defaults for Hydra's own groups, which rlpipe ignores."""
    if isinstance(values, list):
        return Layer(values, [], package, file)
    if not isinstance(values, dict | None):
        raise UserError(f"{file} must hold a mapping of config keys, such as `seed: 1`.")
    values = dict(values or {})
    defaults = values.pop("defaults", [])
    if isinstance(defaults, list):
        defaults = [entry for entry in defaults if not re.search(r"\bhydra/", str(entry))]
    return Layer(values, defaults, package, file)


def _package(text: str) -> str | None:
    """The package in a file's `# @package` line, which may follow comments and `---`."""
    lines = itertools.takewhile(PREAMBLE.fullmatch, map(str.strip, text.splitlines()))
    return next((found[1] for found in map(PACKAGE.fullmatch, lines) if found), None)


def _placed(entry: ResultDefault, layer: Layer) -> dict[str, Any]:
    """A layer's values, nested under its package."""
    parts = entry.package.split(".") if entry.package else []
    values = functools.reduce(lambda inner, part: {part: inner}, reversed(parts), layer.values)
    if not isinstance(values, dict):
        raise UserError(f"{layer.file} must hold a mapping of config keys, such as `seed: 1`.")
    if isinstance(schedules := values.get("schedules"), dict):  # overrides address nested keys
        values = values | {"schedules": nest(flatten(schedules))}
    return {key: value for key, value in values.items() if key != "hydra"}


def _reapply_choice(
    config: DictConfig, choice: Override, layers: list[tuple[ResultDefault, Layer]]
) -> list[str]:
    """Merge a typed choice, such as `ppo=default`, again, so that it takes precedence.

    Hydra merges the task and the top-level file after it. Returns the dotted keys that were set.
    """
    group, names = choice.key_or_group, choice.value()
    if group in ("task", "recipe") or choice.package:
        return []
    chosen = [f"{group}/{name}" for name in (names if isinstance(names, list) else [names])]
    decided: list[str] = []
    built_in: dict[str, Any] = {}
    for entry, layer in layers:
        section = _placed(entry, layer).get(group)
        if not (str(entry.config_path).startswith(f"{group}/") and isinstance(section, dict)):
            continue
        built_in |= {} if layer.is_users else section
        keys = set(FIXED_BY_CHOICE.get(group, ()))
        if entry.config_path in chosen and group in FIXED_WHOLE:
            keys = set(section)
            if not layer.is_users:  # it has every key, and so also empties the task's mappings
                config[group] = {}
                decided.append(group)
        elif entry.config_path in chosen and layer.is_users:
            # A file that `check` wrote repeats the defaults, which a task must still adjust.
            keys |= {key for key in section if key not in built_in or section[key] != built_in[key]}
        section = {key: value for key, value in section.items() if key in keys}
        for key, value in section.items():
            if not (isinstance(value, dict) and "_target_" in value):
                continue
            if value["_target_"] != OmegaConf.select(config, f"{group}.{key}._target_"):
                config[group][key] = None  # drop the former class's arguments
        config.merge_with({group: section})
        decided += flatten({group: section})
    return decided


def _apply_empty_mappings(config: DictConfig, key: str, value: Any) -> None:
    """Make a typed `{}` empty its mapping. Hydra would merge it, which changes nothing."""
    if value == {}:
        with open_dict(config):
            OmegaConf.update(config, key, {}, merge=False)
    elif isinstance(value, dict):
        for name, child in value.items():
            if str(name).isidentifier():
                _apply_empty_mappings(config, f"{key}.{name}", child)
