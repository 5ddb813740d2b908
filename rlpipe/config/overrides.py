"""Parsing command-line overrides: quoting paths and text for Hydra, and expanding sweeps."""

import contextlib
import functools
import itertools
import logging
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from rlpipe.config.main_source import public_module
from rlpipe.config.sections.search import MAX_TRIALS, Axis, Space
from rlpipe.config.sources import DEFAULT_SOURCES, Sources
from rlpipe.config.yaml_files import MAX_DEPTH, TOO_DEEP
from rlpipe.errors import UserError

log = logging.getLogger(__name__)

PATH_KEYS = {
    "exp_dir",
    "init_from",
    "incident",
    "robot.path",
    "terrain.path",
    "identify.log",
    "identify.export",
    "tracking.uri",
    "task.opponent.run",
    "algorithm.teacher",
    "task.clip",
    "task.policy",
}
WORDS = ("null", "true", "false", "nan", "inf")  # Hydra reads these as values, and not as text
TEXT_KEYS = {"name", "notes"}
ENTITY_PATH = re.compile(r"task\.scene\.\w+\.path")
QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
GRAMMARS = threading.RLock()  # Hydra's and OmegaConf's parsers share their caches among threads
# Choices that do not work without further overrides. `glob(...)` skips them.
INCOMPLETE = {
    *("robot=custom", "robot=none", "robot=wrestlers", "terrain=custom"),
    *("task=custom", "task=playground", "task=imitation", "task=imitation_blind"),
    *("task=gymnasium", "task=navigate"),
    *("algorithm=custom", "algorithm=distill", "search=optuna"),
}


def key_of(override: str) -> str:
    """An override's dotted key, without a leading `+` or `~`."""
    return override.partition("=")[0].lstrip("+~")


def parse_override(override: str) -> Override:
    """Parse an override with Hydra's grammar, after checking how deeply it nests."""
    depths = itertools.accumulate((c in "[{(") - (c in "]})") for c in QUOTED.sub("", override))
    if max(depths, default=0) + key_of(override).count(".") > MAX_DEPTH:
        raise UserError(f"The override {override[:40]}... {TOO_DEEP}.")
    with GRAMMARS:
        return OverridesParser.create().parse_override(override)


def value_of(override: str) -> object:
    """An override's value, as Hydra parses it."""
    return parse_override(override).value()


def quote(text: str) -> str:
    """Quote a text so that Hydra reads it literally."""
    return QuotedString(text, Quote.single).with_quotes()


def from_mapping(values: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Convert a mapping of dotted or nested keys to overrides. A new term needs no `+`."""
    overrides = []
    for key, value in values.items():
        is_term = isinstance(value, Mapping) and "_target_" in value
        if isinstance(value, Mapping) and value and not is_term:
            overrides += from_mapping(value, f"{prefix}{key}.")
        else:
            adds = "++" if is_term and not f"{prefix}{key}".startswith("+") else ""
            overrides.append(f"{adds}{prefix}{key}={_as_value(value)}")
    return overrides


def _as_value(value: Any) -> str:
    """A Python value in Hydra's grammar. A function becomes its dotted name."""
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_as_value(item)}' for key, item in value.items())}}}"
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_value, value))}]"
    if value is None or isinstance(value, bool | int | float):
        return "null" if value is None else repr(value).lower()
    if callable(value) and getattr(value, "__qualname__", "").isidentifier():
        return f"{public_module(value)}.{value.__qualname__}"
    if not isinstance(value, str | os.PathLike):
        raise UserError(
            f"An override cannot be {value!r}. Give a number, text, a path, a list, a mapping, or "
            "a function that is defined with `def` at the top level."
        )
    text = os.fspath(value)
    return (
        text
        if re.fullmatch(r"[A-Za-z_][\w.]*", text) and text.lower() not in WORDS
        else quote(text)
    )


def expand(typed: list[str], multirun: bool, sources: Sources = DEFAULT_SOURCES) -> list[list[str]]:
    """One list of overrides per trial: the grid of all the values that were typed."""
    axes = []
    for text, line, override in _parsed(typed, multirun):
        key = override.get_key_element()
        if not override.is_sweep_override():
            axes.append([line])
        elif override.is_interval_sweep():
            raise UserError(f"'{text}' is a space to search. Add -m search=optuna, or list values.")
        elif not multirun:
            raise UserError(
                f"'{text}' names several values. Add -m to sweep over them, "
                f"or write a list as {key}=[a,b]."
            )
        else:
            with _reading(text):
                axes.append([f"{key}={value}" for value in _swept_values(override, sources)])
    trials = math.prod(map(len, axes))
    if not 0 < trials <= MAX_TRIALS:
        raise _too_many(f"{trials:,}")
    return [list(trial) for trial in itertools.product(*axes)]


def _too_many(trials: str) -> UserError:
    return UserError(
        f"This sweep has {trials} trials; 1 to {MAX_TRIALS} are allowed in one command."
    )


def split_space(typed: list[str], sources: Sources = DEFAULT_SOURCES) -> tuple[list[str], Space]:
    """Split the overrides into those with a single value, and the search space of the others."""
    fixed, space = [], Space()
    for text, line, override in _parsed(typed, multirun=True):
        if not override.is_sweep_override():
            fixed.append(line)
            space.pop(override.key_or_group, None)
            continue
        with _reading(text):
            numbers = override.is_interval_sweep() or override.is_range_sweep()
            choices = [] if numbers else _swept_values(override, sources)
            space[override.key_or_group] = Axis.of(override, choices)
    return fixed, space


def _parsed(typed: list[str], multirun: bool) -> Iterator[tuple[str, str, Override]]:
    """Yield each override as typed, as quoted for Hydra, and as parsed."""
    for text in typed:
        if "=" not in text and not text.startswith("~"):
            raise UserError(f"Cannot read '{text}'. Write overrides as key=value, without spaces.")
        if key_of(text).startswith(("hydra.", "hydra/")) and key_of(text) != "hydra.searchpath":
            raise UserError(
                f"{key_of(text)} would have no effect: rlpipe names run folders with exp_dir, and "
                "submits to Slurm with launcher=slurm."
            )
        line = _with_quotes(text, multirun)
        with _reading(text):
            override = parse_override(line)
        yield text, line, override


@contextlib.contextmanager
def _reading(text: str) -> Iterator[None]:
    """Turn Hydra's errors about the override `text` into a UserError."""
    try:
        yield
    except (HydraException, ValueError, ArithmeticError) as error:
        raise UserError(
            f"Cannot read the override '{text}': {str(error).splitlines()[0]}\n"
            "Quote text that holds special characters, as in \"key='a (b)'\"."
        ) from None


def _swept_values(override: Override, sources: Sources) -> list[str]:
    pattern, group = override.value(), override.key_or_group
    if isinstance(pattern, RangeSweep) and pattern.start is not None and pattern.stop is not None:
        count = (pattern.stop - pattern.start) / pattern.step
        if not count <= MAX_TRIALS + 1:  # checked before listing; rounding may add one
            raise _too_many(f"at least {count:,.0f}")
    if not isinstance(pattern, Glob):
        return list(override.sweep_string_iterator())
    options = [name for name in sources.options(group) if f"{group}={name}" not in INCOMPLETE]
    if not options:
        raise UserError(f"{group}=glob(...): glob picks among a config group's files. List values.")
    if not (chosen := pattern.filter(options)):
        raise UserError(f"{group}=glob(...) matches none of {', '.join(options)}.")
    return [quote(name) if name == "nan" else name for name in chosen]


def as_typed(override: str) -> str:
    """An override without the quotes that the command line would add by itself."""
    bare = re.sub(r"^([^=]*)='([^'\\]*)'$", r"\1=\2", override)
    with contextlib.suppress(UserError):
        if _with_quotes(bare, multirun=False) == override:
            return bare
    return override


def _with_quotes(override: str, multirun: bool) -> str:
    """Quote the paths and free text in an override, which Hydra's grammar would misread."""
    key, equals, value = override.partition("=")
    name = key_of(override)
    if name == "debug" and equals:  # the grammar would read nan as a number
        return f"{key}=" + re.sub(r"(?<![\w'\"*])nan(?![\w'\"*])", "'nan'", value)
    if multirun and re.fullmatch(r"choice\(['\"].*\)", value):
        return override
    is_text = name in PATH_KEYS | TEXT_KEYS or ENTITY_PATH.fullmatch(name)
    if not is_text or not equals or value == "null" or _is_quoted(value):
        return override
    if name in ("task.clip", "identify.log") and value.startswith("[") and value.endswith("]"):
        if "'" in value[:2] or '"' in value[:2]:
            return override
        clips = _split_values(name, value[1:-1], strip=True)
        return f"{key}=[" + ",".join(map(quote, clips)) + "]"
    is_prose = name == "notes" or (name == "name" and ", " in value)
    if not multirun or is_prose or name in ("exp_dir", "tracking.uri"):
        return f"{key}={quote(value)}"
    listed = re.fullmatch(r"choice\((.*)\)", value)
    parts = _split_values(name, listed[1] if listed else value, strip=bool(listed))
    return f"{key}=" + ",".join(map(quote, parts))


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] in "'\"" and (value[-1] in "'\"" or f"{value[0]}," in value)


def _split_values(key: str, text: str, strip: bool) -> list[str]:
    """Split a list of paths or names at each comma that no backslash escapes."""
    values = [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", text)]
    if strip:
        values = [value.strip() for value in values]
    missing = [value for value in values if not os.path.exists(os.path.expanduser(value))]
    if len(values) > 1 and missing and key not in TEXT_KEYS:
        _warn_of_split(key, missing[0])
    return values


@functools.cache  # a command parses its overrides several times
def _warn_of_split(key: str, path: str) -> None:
    log.warning(
        f"Warning: {key} was split at its commas, and {path} does not exist. For a comma inside "
        f"a path, write \\, or quote the path, as in \"{key}='a,b'\"."
    )
