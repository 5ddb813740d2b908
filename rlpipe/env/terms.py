"""Importing terms and calling them, so that a fault in one is named by its key."""

import bdb
import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from rlpipe.config.terms import Term
from rlpipe.errors import UserError, suggest

# Values, by config key, that take the place of the config's own inside the compiled step.
Knobs = Mapping[str, jax.Array]

LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


def is_library(file: str) -> bool:
    return file.startswith(LIBRARIES)


def import_target(key: str, target: str) -> Any:
    if "" not in sys.path:  # as under `python -m`, the user's own modules may sit right here
        sys.path.append("")
    module, _, name = target.rpartition(".")
    try:
        owner = pkgutil.resolve_name(module or name)
    except Exception as error:  # the user's module may fail in any way
        raise UserError(
            f"{key}._target_={target} does not import: {describe(error)}\n"
            "Install its package, run from its folder, or add that folder to PYTHONPATH."
        ) from None
    if not callable(getattr(owner, name, None)):
        public = [item for item in dir(owner) if not item.startswith("_")]
        raise UserError(f"{key}._target_: {module} has no function {name}. {suggest(name, public)}")
    return getattr(owner, name)


def describe(error: BaseException) -> str:
    """An exception in a line, with the innermost place outside the libraries."""
    frames = [
        f for f in traceback.extract_tb(error.__traceback__)[1:] if not is_library(f.filename)
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}{place}"


@dataclass(frozen=True)
class Bound:
    """A term, ready to call."""

    key: str
    function: Callable[..., Any]
    config: Any

    def setting(self, name: str, knobs: Knobs) -> Any:
        return knobs.get(f"{self.key}.{name}", getattr(self.config, name))

    def __call__(self, knobs: Knobs, *args: Any) -> Any:
        params = {
            name: knobs.get(f"{self.key}.{name}", v) for name, v in self.config.params.items()
        }
        try:
            result = self.function(*args, **params)
        except bdb.BdbQuit:
            raise
        except UserError as error:
            raise UserError(f"{self.key}: {error}") from None
        except Exception as error:
            raise UserError(
                f"{self.key} failed: {describe(error)}\n"
                "A term is a JAX function of one world; debug=eager lets you step through it."
            ) from None
        if result is None:
            raise UserError(f"{self.key} returned None. Does {self.config.target} lack a return?")
        return result


def bind(key: str, term: Term, positional: int = 1) -> Bound:
    function = import_target(key, term.target)
    signature = inspect.signature(function)
    try:
        signature.bind(*[None] * positional, **term.params)
    except TypeError as error:
        names = list(signature.parameters)[positional:]
        unknown = [name for name in term.params if name not in names]
        cause = f"no parameter {unknown[0]}. {suggest(unknown[0], names)}" if unknown else error
        raise UserError(f"{key} does not fit {term.target}: {cause}") from None
    return Bound(key, function, term)


def bind_all(group: str, terms: Mapping[str, Term], positional: int = 1) -> dict[str, Bound]:
    return {name: bind(f"task.{group}.{name}", term, positional) for name, term in terms.items()}
