"""Importing terms and calling them, so that an error in a term is reported under its config key."""

import bdb
import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from rlpipe.config.sections.task import Term
from rlpipe.config.targets import check_arguments, describe, import_target, is_library
from rlpipe.errors import UserError

# Values, by config key, that take the place of the config's own inside the compiled step.
Overrides = Mapping[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Bound:
    """A term's function with its config. Errors in a call are reported under its key."""

    key: str
    function: Callable[..., Any]
    config: Any

    def setting(self, name: str, overrides: Overrides) -> Any:
        """A setting that rlpipe reads itself, such as `weight`, or its override."""
        return overrides.get(f"{self.key}.{name}", getattr(self.config, name))

    def __call__(self, overrides: Overrides, *args: Any) -> Any:
        with blaming(self.key):
            return self._required(self.function(*args, **self._params(overrides)))

    def method(self, name: str, overrides: Overrides, *args: Any) -> Any:
        """Call a method of a term that is a class. The instance lives for this call only."""
        with blaming(self.key):
            return self._required(getattr(self.function(**self._params(overrides)), name)(*args))

    def _params(self, overrides: Overrides) -> dict[str, Any]:
        return {n: overrides.get(f"{self.key}.{n}", v) for n, v in self.config.params.items()}

    def _required(self, result: Any) -> Any:
        if result is None:
            raise UserError(f"it returned None. Does {self.config.target} lack a return?")
        return result


@contextlib.contextmanager
def blaming(key: str) -> Iterator[None]:
    """Report an error in the user's code under its config key, with the calls that led to it."""
    try:
        yield
    except (bdb.BdbQuit, MemoryError):
        raise
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
    except Exception as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if f.filename != __file__ and not is_library(f.filename)]
        whole = "".join(traceback.format_list(own) + traceback.format_exception_only(error))
        raise UserError(
            f"{key} failed: {describe(error)}\n{whole}"
            "It runs as a JAX function; debug=eager lets you step through it."
        ) from None


@contextlib.contextmanager
def no_breakpoints() -> Iterator[None]:
    """Ignore `breakpoint()` in terms while only shapes are traced, as it would show no values."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *args, **kwargs: None
    try:
        yield
    finally:
        sys.breakpointhook = hook


def at_episode_end(function: Function) -> Function:
    """Decorate a metric that counts once per episode, at its last step."""
    function.at_episode_end = True  # type: ignore[attr-defined]
    return function


def fills_ranges(fill: Callable[..., dict[str, Any]]) -> Callable[[Function], Function]:
    """Decorate a command whose null ranges are filled in by `fill(scene, **params)`."""

    def mark(command: Function) -> Function:
        command.fill_ranges = fill  # type: ignore[attr-defined]
        return command

    return mark


def bind(key: str, term: Term, positional: int = 1) -> Bound:
    """Import a term and check its parameters. Its first `positional` arguments are rlpipe's."""
    function = import_target(key, term.target, term.source)
    signature = inspect.signature(function)
    if inspect.isclass(function) and hasattr(function, "reset"):  # a command with state
        positional = 0
    if unexpected := set(term.optional) & set(term.params) - set(signature.parameters):
        term = type(term)(**term.model_dump(by_alias=True, exclude=unexpected))
    check_arguments(key, term.target, function, term.params, positional)
    return Bound(key, function, term)


def bind_all(group: str, terms: Mapping[str, Term], positional: int = 1) -> dict[str, Bound]:
    """Bind the terms of `task.GROUP`, by name."""
    return {name: bind(f"task.{group}.{name}", term, positional) for name, term in terms.items()}
