"""The user's code that a config names, and a digest of what each `_target_` depends on.

Modules are found and read, never imported: the supervisor must stay free of JAX.
"""

import ast
import functools
import hashlib
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rlpipe.tasks
from rlpipe.config.concealment import fingerprint
from rlpipe.config.validate import flatten
from rlpipe.runs.provenance.syntax import Module, read_module
from rlpipe.system.secrets import REFERENCE, is_secret_name, reference, reveal

MAX_MODULES = 200
MAX_INSTALLED_MODULES = 16  # for a target in site-packages, which may lead into all of JAX
TASKS = "rlpipe.tasks"  # in a checkout, users edit these and add their own


@dataclass(frozen=True)
class Code:
    """The user's source files, by import path, and each term's target and digest, by key."""

    files: dict[str, Path] = field(default_factory=dict)
    terms: dict[str, dict[str, str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # modules beyond MAX_MODULES


def targets(values: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and the `_target_` of each term, anywhere in a config's plain values."""
    if isinstance(values, Mapping) and isinstance(values.get("_target_"), str):
        yield key, values["_target_"]
    if isinstance(values, Mapping | list):
        for name, value in values.items() if isinstance(values, Mapping) else enumerate(values):
            yield from targets(value, f"{key}.{name}".lstrip("."))


def users_code(values: Mapping[str, Any]) -> Code:
    """Find and digest the user's code that a config's `_target_`s would import now."""
    code, sources, flat = Code(), _Sources(), flatten(values)
    for key, target in targets(values):
        used = _Dependencies(target.replace(":", "."), sources)
        if used.statements:
            code.terms[key] = {"target": target, "digest": used.digest() + _inputs(key, flat)}
            code.files.update({module.relative_path: module.file for module in used.statements})
    code.left_out.extend(sorted(sources.left_out))
    return code


def _inputs(key: str, flat: Mapping[str, Any]) -> str:
    """A fingerprint of the environment variables that a term's arguments refer to.

    Variables named like credentials are left out, so they may change. Raises UserError if a
    variable is not set.
    """
    arguments = [value for name, value in flat.items() if name.startswith(f"{key}.")]
    values = {name: reveal(reference(name), key) for name in REFERENCE.findall(str(arguments))}
    settings = [value for name, value in sorted(values.items()) if not is_secret_name(name)]
    return fingerprint(repr(settings)) if settings else ""


@functools.cache
def is_library(file: Path) -> bool:
    """Whether a file belongs to Python itself or to an installed package."""
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return bool(installed) or file.is_relative_to(sysconfig.get_path("stdlib"))


class _Sources:
    """Finds and parses each module once."""

    def __init__(self) -> None:
        self.file = functools.cache(find_module)
        self.parsed: dict[str, Module | None] = {}
        self.left_out: set[str] = set()

    def module(self, name: str) -> Module | None:
        """The parsed module, or None if it has no source or is beyond MAX_MODULES."""
        if name not in self.parsed and (file := self.file(name)):
            if len(self.parsed) >= MAX_MODULES:
                self.left_out.add(name)
                return None
            self.parsed[name] = read_module(name, file)
        return self.parsed.get(name)


class _Dependencies:
    """The top-level statements that one target uses, through all the user's modules."""

    def __init__(self, target: str, sources: _Sources) -> None:
        self.sources, self.package = sources, target.partition(".")[0]
        self.statements: dict[Module, set[int]] = {}
        self.waiting, seen = deque([target]), set()
        while self.waiting:
            name = self.waiting.popleft()
            if name not in seen and name.count(".") < 12:  # `from a.b import b` in `a` recurses
                seen.add(name)
                self._follow(name)

    def digest(self) -> str:
        """A digest of the statements, which ignores layout, comments and docstrings."""
        parts = [
            (module.name, [module.canonical(index) for index in sorted(indices)])
            for module, indices in sorted(self.statements.items(), key=lambda item: item[0].name)
            if indices
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def _follow(self, dotted: str) -> None:
        """Add the statements that a dotted name refers to: a member, or a whole module."""
        parts, owner, rest = dotted.split("."), None, []
        for count in range(1, len(parts) + 1):
            if module := self._load(".".join(parts[:count])):
                owner, rest = module, parts[count:]
                if module.is_package and rest and rest[0] in module.names:
                    self._use(module, ".".join(rest))  # it may hide a submodule of that name
        if owner and rest and rest[0] in owner.names:
            self._use(owner, ".".join(rest))
        elif owner and rest and (starred := self._through_stars(owner, ".".join(rest))):
            self.waiting += starred
        elif owner:
            self._take(owner, range(len(owner.body)))

    def _load(self, name: str) -> Module | None:
        """Add a module's side effects, and those of its imports. None for a library module."""
        file = self.sources.file(name)
        foreign = file is None or is_library(file) or name.startswith(f"{TASKS}.")
        if file is None or (foreign and name.partition(".")[0] != self.package):
            return None
        is_new = all(module.name != name for module in self.statements)
        if is_new and is_library(file) and len(self.statements) >= MAX_INSTALLED_MODULES:
            return None
        module = self.sources.module(name)
        if module and module not in self.statements:
            self.statements[module] = set()
            self._take(module, module.with_effects)
            for imported in [] if is_library(file) else module.imported:
                parts = imported.split(".")
                for count in range(len(parts)):
                    self._load(".".join(parts[: count + 1]))
        return module

    def _through_stars(self, module: Module, dotted: str) -> list[str]:
        """The dotted names that `dotted` may refer to through `from ... import *`."""
        found, waiting = dict[str, Module | None](), list(module.stars)
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = source = self._load(name)
                waiting += source.stars if source else []
        first = dotted.partition(".")[0]
        return [f"{name}.{dotted}" for name, m in found.items() if m and first in m.names]

    def _use(self, module: Module, dotted: str) -> None:
        name, dot, rest = dotted.partition(".")
        self.waiting += [source + dot + rest for source in module.aliases.get(name, ())]
        self._take(module, module.definitions.get(name, ()))

    def _take(self, module: Module, indices: Iterable[int]) -> None:
        for index in sorted(set(indices) - self.statements[module]):
            self.statements[module].add(index)
            statement = module.body[index]
            for dotted in module.dotted_names(index):
                name = dotted.partition(".")[0]
                if name in ("globals", "eval", "exec"):
                    self.waiting.append(module.name)
                elif name in module.names:
                    self.waiting.append(f"{module.name}.{dotted}")
                else:
                    self.waiting += self._through_stars(module, dotted)
            if isinstance(statement, ast.Import | ast.ImportFrom):  # the whole module is used
                bound = [alias.asname or alias.name for alias in statement.names]
                self.waiting += [src for name in bound for src in module.aliases.get(name, ())]


def find_module(name: str) -> Path | None:
    """A module's source file. None for rlpipe's own code, and where there is no source."""
    top, *parts = name.split(".")
    if name.startswith(f"{TASKS}."):
        roots, parts = [Path(rlpipe.tasks.__file__).parent], parts[1:]
    elif top in ("rlpipe", "__main__") or top in sys.builtin_module_names or not top.isidentifier():
        return None
    else:  # the worker runs under `python -m`, which looks in the working directory first
        roots = [Path(entry, top).absolute() for entry in ("", *sys.path)]
        roots = next(([root] for root in roots if _source(root)), _installed(top) or roots)
    return next(filter(None, (_source(root.joinpath(*parts)) for root in roots)), None)


def _source(stem: Path) -> Path | None:
    files = (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))
    return next((file for file in files if file.is_file()), None)


def _installed(top: str) -> list[Path]:
    """The location of a package that an import hook finds, as in an editable install."""
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    spec = next((spec for spec in specs if spec and spec.origin and spec.has_location), None)
    if spec is None or spec.origin is None:
        return []
    file = Path(spec.origin)
    return [file.parent if spec.submodule_search_locations else file.with_suffix("")]
