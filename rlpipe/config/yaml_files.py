"""Reading YAML within limits of size, so that no file can hang a command or exhaust its memory."""

import contextlib
import functools
import pickle
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from rlpipe.errors import UserError

MAX_BYTES = 4_000_000
MAX_VALUES = 100_000  # keys and values, with aliases and interpolations written out
MAX_DEPTH = 32
CHARACTERS_PER_VALUE = 100  # a long text counts as several values
VALUES_PER_INTERPOLATION = 20  # about what it costs to resolve one
INTERPOLATION = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*[},]")
TOP_LEVEL_KEY = re.compile(r"^(?=\w+:\s)", re.MULTILINE)
TOO_DEEP = f"nests more than {MAX_DEPTH} levels deep"
TOO_LARGE = f"holds more than {MAX_VALUES:,} values"


class HydraLoader(yaml.CSafeLoader):
    """Hydra's YAML dialect: `1e-3` is a number, a date is text, and keys must be unique."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own attribute)
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith(":timestamp")]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if key.tag == self.DEFAULT_SCALAR_TAG and isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _fault(f"the key {key.value} comes twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


HydraLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.[0-9_]*)?[eE][-+]?[0-9]+$"),
    list("-+0123456789"),
)


def read_text(file: Path) -> str:
    """The text of a YAML file, which must be UTF-8 and within `MAX_BYTES`."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return content.decode("utf-8-sig")
        cause = f"it is over the limit of {MAX_BYTES // 10**6} MB"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    raise UserError(f"Cannot read {file}: {cause}")


def parse_yaml(text: str, loader: type[yaml.CSafeLoader] = HydraLoader) -> Any:
    """Parse a YAML text within the size limits. An error gives the cause and the line."""
    try:
        _require_small(text)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(line + ", ".join(filter(None, (error.context, error.problem)))) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # as for `!!bool x`
        raise UserError(str(error).partition("\n")[0]) from None


def parse_stored_yaml(text: str) -> Any:
    """The values in a run's config file, as `parse_yaml` reads them with PyYAML's own rules.

    The runs of a sweep have most top-level sections in common, so each distinct section is parsed
    once. A text that is long, has anchors or does not split into sections is parsed as a whole.
    """
    if len(text) < MAX_VALUES // 2 and "&" not in text:
        with contextlib.suppress(UserError):
            parts = filter(None, TOP_LEVEL_KEY.split(text))
            sections = [pickle.loads(_parsed_section(part)) for part in parts]
            if sections and all(isinstance(section, dict) for section in sections):
                return {key: value for section in sections for key, value in section.items()}
    return parse_yaml(text, yaml.CSafeLoader)


@functools.lru_cache(maxsize=1024)
def _parsed_section(text: str) -> bytes:
    """A section's values, pickled so that each caller can cheaply get a copy of its own."""
    return pickle.dumps(parse_yaml(text, yaml.CSafeLoader))


def read_yaml(file: Path) -> tuple[str, Any]:
    """The text of one of the files that a config is composed from, and its values."""
    text = read_text(file)
    try:
        return text, parse_yaml(text)
    except UserError as error:
        raise UserError(f"Cannot read {file}: {error}") from None


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _require_small(text: str) -> None:
    """Raise if a text is over the limits. Only parser events are read, so no value is built."""
    count = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and the height of each
    parents: list[tuple[str | None, int]] = []  # the anchor of each, and the count at its start
    heights = [0]  # of the tallest child so far, in the document and in each parent
    for event in yaml.parse(text, yaml.CSafeLoader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append((event.anchor, count))
            heights.append(0)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), height = parents.pop(), heights.pop() + 1
            anchors[anchor] = count - start, height
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = 1 + len(event.value) // CHARACTERS_PER_VALUE, 0
            count += anchors[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in parents):
                raise _fault(f"the alias *{event.anchor} lies within its anchor", event.start_mark)
            size, height = anchors.get(event.anchor, (0, 0))
            count += size
        heights[-1] = max(heights[-1], height)
        if len(parents) + height > MAX_DEPTH:
            raise _fault(f"it {TOO_DEEP}", event.start_mark)
        if count > MAX_VALUES:
            raise _fault(f"with its aliases written out, it {TOO_LARGE}", event.start_mark)


def count_values(values: Any, resolving: bool = False) -> int:
    """Count the keys and values, expanding interpolations if `resolving`.

    Raises as soon as the count or the depth is over its limit.
    """
    count = 0
    waiting: list[tuple[Any, tuple[Any, ...], int]] = [(values, (), 1)]
    while waiting:
        node, path, depth = waiting.pop()
        count += 1
        if isinstance(node, dict | list):
            children = node.items() if isinstance(node, dict) else enumerate(node)
            waiting += [(child, (*path, name), depth + 1) for name, child in children]
            count += len(node) if isinstance(node, dict) else 0
        elif isinstance(node, str):
            count += len(node) // CHARACTERS_PER_VALUE
            for dots, key in INTERPOLATION.findall(node) if resolving else ():
                start = path[: -len(dots)] if dots else ()
                waiting.append((*_select(values, (*start, *re.findall(r"[\w-]+", key))), depth + 1))
                count += VALUES_PER_INTERPOLATION
        if depth > MAX_DEPTH or count > MAX_VALUES:
            cause = f"{TOO_DEEP}, or refers to itself" if depth > MAX_DEPTH else TOO_LARGE
            key = ".".join(map(str, path[:4]))
            raise UserError(f"With its interpolations written out, the config {cause}: see {key}.")
    return count


def _select(values: Any, path: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The value at a path, or the one at which the path ends early, and the path to it."""
    for index, part in enumerate(path):
        if not isinstance(values, dict | list):
            return values, path[:index]
        if isinstance(values, dict):
            values = values.get(part)
        else:
            values = (
                values[int(part)] if str(part).isdecimal() and int(part) < len(values) else None
            )
    return values, path
