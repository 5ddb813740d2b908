"""Picking parts of a model by name or regular expression."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence

import mujoco

from rlpipe.errors import UserError, suggest


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """The names of all the model's parts of a kind, such as "body" or "joint", in order of id."""
    counts = {"camera": "ncam", "joint": "njnt", "actuator": "nu", "equality": "neq"}
    count = getattr(model, counts.get(kind, f"n{kind}"))
    return [getattr(model, kind)(index).name for index in range(count)]


def matching(patterns: Iterable[str], names: Sequence[str], key: str) -> list[str]:
    """The names that the patterns match, in the patterns' order.

    Raises a UserError that names the config `key` if a pattern matches nothing.
    """
    found = []
    for pattern in patterns:
        try:
            hits = [pattern] if pattern in names else [n for n in names if re.fullmatch(pattern, n)]
        except re.error as error:
            raise UserError(f"{key}: '{pattern}' is not a regular expression: {error}") from None
        if not hits:
            raise UserError(f"{key}: nothing is called '{pattern}'. {suggest(pattern, names)}")
        found += hits
    return list(dict.fromkeys(found))


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """Whether any pattern matches the name. `matching` reports a pattern that is malformed."""
    with contextlib.suppress(re.error):
        return any(pattern == name or re.fullmatch(pattern, name) for pattern in patterns)
    return False


def by_name(setting: object, names: Sequence[str], key: str) -> dict[str, float]:
    """A setting's value for each name, from one number or a mapping in which later patterns win."""
    if isinstance(setting, Mapping):
        return {
            name: value
            for pattern, value in setting.items()
            for name in matching([pattern], names, key)
        }
    return dict.fromkeys(names, float(setting)) if isinstance(setting, int | float) else {}


def some(names: Iterable[str]) -> str:
    """The first four names and a count of the rest, for a message."""
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def some_values(values: Mapping[str, float]) -> str:
    """Like `some`, with each name followed by its value."""
    return some(f"{name} {value:g}" for name, value in values.items())
