"""Validating, reading, writing and updating a config, with errors that name the key."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from rlpipe.config.concealment import conceal
from rlpipe.config.migrate import migrate_config
from rlpipe.config.schema import Config
from rlpipe.config.sections.sac import Sac
from rlpipe.config.yaml_files import parse_stored_yaml, read_text
from rlpipe.errors import UserError, suggest


def validate(values: Mapping[str, Any]) -> Config:
    """The typed config for plain values. Raises a UserError that lists every invalid key."""
    values = conceal(values)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        for fault in error.errors():
            key, advice = _explain(fault, values)
            faults.setdefault(key, []).append(advice)
        lines = [f"{key}: {'; or '.join(advice)}" for key, advice in faults.items()]
        raise UserError("\n".join(lines)) from None


def read_config(path: Path) -> Config:
    """Read and migrate a config file that `to_yaml` wrote. An error names the file."""
    text = read_text(path)
    try:
        return _parse(text)
    except UserError as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


@functools.lru_cache(maxsize=2048)  # a command looks at each trial of a sweep many times
def _parse(text: str) -> Config:
    values = parse_stored_yaml(text)
    if not isinstance(values, dict):
        raise UserError("it holds no config")
    return validate(migrate_config(values))


def to_yaml(config: Config) -> str:
    """The text of a run's config.yaml."""
    return yaml.safe_dump(config.to_dict(), sort_keys=False, allow_unicode=True)


def updated(config: Config, changes: Mapping[str, Any]) -> Config:
    """A validated copy of the config, with the given dotted keys set."""
    values = config.to_dict()
    for key, value in changes.items():
        set_key(values, key, value)
    return validate(values)


def set_key(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested mappings, adding the sections that are missing."""
    *parents, last = key.split(".")
    for parent in parents:
        values = values.setdefault(parent, {})
    values[last] = value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested mappings, which `flatten` turns back into the same keys."""
    values: dict[str, Any] = {}
    for key, value in sorted(flat.items()):
        section, parts = values, key.split(".")
        while len(parts) > 1 and isinstance(section.setdefault(parts[0], {}), dict):
            section = section[parts.pop(0)]
        section[".".join(parts)] = value  # a pattern such as `hip.*` may stand beside `hip`
    return values


def _explain(fault: Mapping[str, Any], values: Mapping[str, Any]) -> tuple[str, str]:
    """The dotted key and the advice for one of pydantic's errors."""
    path: list[str] = []
    node: Any = values
    for part in fault["loc"]:  # pydantic mixes the names of a union's members into the path
        if isinstance(node, Mapping) and (part in node or fault["type"] == "missing"):
            path.append(str(part))
            node = node.get(part)
    key = ".".join(path) or "config"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "missing":
        return key, "is missing; give it a value"
    if fault["type"] == "extra_forbidden":
        return key, f"no such key. {suggest(path[-1], _fields_at(path[:-1]))}"
    if fault["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", message)
        if len(choices) > 1 and isinstance(fault["input"], str):
            message = f"not a valid choice. {suggest(fault['input'], choices)}"
    return (key if isinstance(node, Mapping) else f"{key}={node}"), message


def _fields_at(path: list[str]) -> list[str]:
    if path == ["algorithm"]:  # the other algorithms take any key
        return list(Sac.model_fields)
    section: Any = Config
    for part in path:
        section = section.model_fields[part].annotation
        if not (isinstance(section, type) and issubclass(section, BaseModel)):
            return []
    return list(section.model_fields)
