"""What a Python module defines and imports, read from its syntax tree."""

import ast
import functools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Module:
    """A source file's top-level statements, and the names that they bind."""

    def __init__(self, name: str, file: Path, tree: ast.Module) -> None:
        self.name, self.file, self.is_package = name, file, file.name == "__init__.py"
        self.body = [node for node in tree.body if not (_is_text(node) or _is_main_block(node))]
        self.aliases: dict[str, list[str]] = defaultdict(list)  # what each imported name refers to
        self.stars: list[str] = []  # the modules of `from ... import *`
        self.imported: list[str] = []
        for node in (node for statement in self.body for node in ast.walk(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
        self.definitions: dict[str, list[int]] = defaultdict(
            list
        )  # the statements that bind a name
        for index, statement in enumerate(self.body):
            for bound in _bound_names(statement):
                self.definitions[bound].append(index)
        self.names = {*self.aliases, *self.definitions}
        self.with_effects = [i for i, node in enumerate(self.body) if self._has_effects(node)]
        # By a statement's index. Many terms use the same statements.
        self.canonical = functools.cache(lambda index: canonical(self.body[index]))
        self.dotted_names = functools.cache(lambda index: list(dotted_names(self.body[index])))

    @property
    def relative_path(self) -> str:
        """The file's path relative to its import root."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                top = alias.name.partition(".")[0]
                self.aliases[alias.asname or top].append(alias.name if alias.asname else top)
                self.imported.append(alias.name)
                continue
            parts = self.name.split(".")
            base = parts[: len(parts) + self.is_package - node.level] if node.level else []
            source = ".".join([*base, *filter(None, [node.module])])
            if alias.name == "*":
                self.stars.append(source)
            else:
                self.aliases[alias.asname or alias.name].append(f"{source}.{alias.name}")
            self.imported.append(f"{source}.{alias.name}")

    def _has_effects(self, node: ast.stmt) -> bool:
        """Whether a statement may have side effects, such as adding to a user's registry."""
        if isinstance(node, Definition):
            used = {name for item in node.decorator_list for name in dotted_names(item)}
            return any(name.partition(".")[0] in self.definitions for name in used)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            places = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for place in places for part in ast.walk(place)]
            return any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
        return not isinstance(node, ast.Import | ast.ImportFrom)


def dotted_names(node: ast.AST) -> Iterator[str]:
    """Each name that a piece of code mentions, with its attributes, as in `jnp.linalg.norm`."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield ".".join([node.id, *attributes])
    for child in ast.iter_child_nodes(node):
        yield from dotted_names(child)


def read_module(name: str, file: Path) -> Module | None:
    """Parse a source file. None if it has a syntax error, which importing it will report."""
    try:
        return _parsed(name, file, file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=256)  # a start asks for the same code several times
def _parsed(name: str, file: Path, source: bytes) -> Module:
    with warnings.catch_warnings(action="ignore"):
        return Module(name, file, ast.parse(source))


def canonical(node: Any) -> Any:
    """A syntax tree as plain values, without layout, comments or docstrings.

    Empty fields are left out, since each release of Python adds some.
    """
    if isinstance(node, list):
        return [canonical(item) for item in node if not _is_text(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [(name, canonical(value)) for name, value in ast.iter_fields(node)]
    return [type(node).__name__, *(field for field in fields if field[1] not in ([], "None"))]


def _bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, Definition):
        return {statement.name}
    nodes = list(ast.walk(statement))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.name for node in nodes if isinstance(node, Definition)}


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_block(node: ast.stmt) -> bool:
    test = isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test)
    return test == "__name__ == '__main__'"
