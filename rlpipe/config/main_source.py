"""The source of a term that is defined in a notebook or a script, as `__main__.NAME`.

A run cannot import from there, so the term's config holds, under `_source_`, a small module: the
definition, with the imports, constants and other definitions that it uses.
"""

import ast
import functools
import hashlib
import inspect
import linecache
import math
import symtable
import sys
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from rlpipe.errors import UserError

MAIN = "__main__"
MAX_CHARACTERS = 50_000
ELSEWHERE = "Move the term into a module, or pass the value as one of its parameters."


@functools.cache
def module_from(source: str) -> types.ModuleType:
    """Run a stored source as a module, whose lines tracebacks can show."""
    name = f"main_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    module, file = types.ModuleType(name), f"{name}._source_"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    sys.modules[name] = module  # dataclasses look their module up
    exec(compile(source, file, "exec"), vars(module))
    return module


def source_of(name: str) -> str:
    """The source of a module that defines `name` as `__main__` currently does."""
    writer = _Writer(vars(sys.modules[MAIN]))
    writer.define(name)
    source = "\n".join([*sorted(writer.imports), *writer.statements]) + "\n"
    if len(source) > MAX_CHARACTERS:
        raise UserError(f"it needs over {MAX_CHARACTERS:,} characters of source. {ELSEWHERE}")
    return source


class _Writer:
    """Collects the statements that recreate global names, each after those that it needs."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names, self.seen = names, set[str]()
        self.imports, self.statements = set[str](), list[str]()

    def define(self, name: str) -> None:
        if name in self.seen or name not in self.names:  # the latter is a builtin
            return
        self.seen.add(name)
        value = self.names[name]
        if inspect.ismodule(value):
            self.imports.add(
                f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else "")
            )
        elif (
            callable(value)
            and getattr(value, "__module__", None) == MAIN
            and (node := self._definition(name))
        ):
            text = ast.unparse(node)
            for used in _globals_in(symtable.symtable(text, MAIN, "exec")):
                self.define(used)
            self._import_submodules(node)
            self.statements.append(text)
        elif origin := _origin(value):
            alias = f" as {name}" if name != origin[1] else ""
            self.imports.add(f"from {origin[0]} import {origin[1]}{alias}")
        else:
            self.statements.append(f"{name} = {self._literal(value, name)}")

    def _definition(self, name: str) -> ast.stmt | None:
        """The statement that defined a name: a function's by its line, a class's the latest."""
        code = getattr(inspect.unwrap(self.names[name]), "__code__", None)
        if code:
            texts = ["".join(linecache.getlines(code.co_filename))]
        else:  # a notebook's cells, or the script
            script = "".join(linecache.getlines(self.names.get("__file__", "")))
            texts = [*reversed(self.names.get("_ih", [])), script]
        for text in filter(lambda text: name in text, texts):
            try:
                statements = list(_global_statements(ast.parse(text)))
            except SyntaxError:  # a cell that never ran
                continue
            for node in reversed(statements):
                is_def = isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name
                is_set = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                made_it = not code or first <= code.co_firstlineno <= (node.end_lineno or first)
                if (is_def or (is_set and code)) and made_it:
                    return node
        return None

    def _import_submodules(self, node: ast.stmt) -> None:
        """Import the submodules that a statement uses, such as `scipy.linalg`."""
        for part in ast.walk(node):
            dotted = ast.unparse(part) if isinstance(part, ast.Attribute) else ""
            top = dotted.partition(".")[0]
            if dotted in sys.modules and top in self.names and self.names[top] is sys.modules[top]:
                self.imports.add(f"import {dotted}")

    def _literal(self, value: Any, name: str) -> str:
        """An expression for a constant: numbers, text, arrays, paths, and containers of them."""
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if type(value) in (bool, int, float, complex, str, bytes, type(None), range, slice):
            return repr(value)
        if type(value) in (list, tuple, set):
            items = [self._literal(item, name) for item in value]
            listed = f"[{', '.join(sorted(items) if type(value) is set else items)}]"
            return listed if type(value) is list else f"{type(value).__name__}({listed})"
        if type(value) is dict:
            pairs = (
                f"{self._literal(k, name)}: {self._literal(v, name)}" for k, v in value.items()
            )
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, PurePath):
            self.imports.add("import pathlib")
            return f"pathlib.Path({str(value)!r})"
        library = {"numpy": "numpy", "jax": "jax.numpy", "jaxlib": "jax.numpy"}.get(
            type(value).__module__.partition(".")[0]
        )
        if library and getattr(value, "dtype", None) and value.dtype.kind in "biuf":
            if value.size > MAX_CHARACTERS:
                raise UserError(f"it uses {name}, which is too large to store. {ELSEWHERE}")
            self.imports.add(f"import {library}")
            numbers = self._literal(np.asarray(value).tolist(), name)
            return f"{library}.array({numbers}, '{value.dtype}')"
        raise UserError(
            f"it uses {name}, a {type(value).__name__} that has no source form. {ELSEWHERE}"
        )


def public_module(value: Any) -> str:
    """The module by which a stored config refers to a function or a class.

    For rlpipe's own, that is the package that re-exports it, since its modules may change.
    """
    package = value.__module__.rpartition(".")[0]
    offers = getattr(sys.modules.get(package), value.__name__, None) is value
    return str(package if offers and package.startswith("rlpipe.") else value.__module__)


def _origin(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a value can be imported, if it can."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module == MAIN:
        return None
    is_there = getattr(sys.modules.get(module), name, None) is value
    return (public_module(value), name) if is_there else None


def _global_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements outside functions and classes, such as those under `if __name__ == ...`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
            if not isinstance(child, ast.FunctionDef | ast.ClassDef):
                yield from _global_statements(child)


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from _globals_in(child)
