"""Importing the functions that a config names with `_target_`, and checking their arguments."""

import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlpipe.config.main_source import MAIN, module_from
from rlpipe.config.sections.terrain import SHARED, Terrain
from rlpipe.errors import UserError, suggest

LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


def is_library(file: str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    return file.startswith(LIBRARIES)


def import_target(key: str, target: str, source: str | None = None) -> Any:
    """Import the function or class that a `_target_` names. `key` is the config key to blame.

    `source` is the term's `_source_`, which stands in for the module `__main__`.
    """
    if "" not in sys.path:  # as under `python -m`, the user's own modules may sit right here
        sys.path.append("")
    module, _, name = target.rpartition(".")
    if module == MAIN and not source and _is_own_program():
        raise UserError(
            f"{key}._target_={target}: only `rlpipe.train`, called in the notebook or script that "
            f"defines {name}, can take it from there. For the command line, put it in a module."
        )
    try:
        owner = (
            module_from(source)
            if module == MAIN and source
            else pkgutil.resolve_name(module or name)
        )
    except Exception as error:  # the user's module may fail in any way
        raise UserError(
            f"{key}._target_={target} does not import: {describe(error)}\n"
            "Install its package, run from its folder, or add that folder to PYTHONPATH."
        ) from None
    if not callable(getattr(owner, name, None)):
        public = [item for item in dir(owner) if not item.startswith("_")]
        raise UserError(f"{key}._target_: {module} has no function {name}. {suggest(name, public)}")
    return getattr(owner, name)


def _is_own_program() -> bool:
    """Whether this process is one of rlpipe's, whose `__main__` holds nothing of the user's."""
    file = Path(getattr(sys.modules[MAIN], "__file__", None) or "")
    return file.name == "rlpipe" or file.is_relative_to(Path(__file__).parents[1])


def describe(error: BaseException) -> str:
    """Describe an exception in one line, with its innermost place outside the libraries."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    frames = [f for f in frames if not is_library(f.filename)]  # type: ignore[assignment]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}{place}"


def check_arguments(
    key: str,
    target: str,
    function: Callable[..., Any],
    params: Mapping[str, Any],
    positional: int = 1,
) -> None:
    """Raise unless the function takes `params` after its first `positional` arguments."""
    signature = inspect.signature(function)
    try:
        signature.bind(*[None] * positional, **params)
    except TypeError as error:
        names = list(signature.parameters)[positional:]
        unknown = [name for name in params if name not in names]
        cause = f"no parameter {unknown[0]}. {suggest(unknown[0], names)}" if unknown else error
        raise UserError(f"{key} does not fit {target}: {cause}") from None


def tile_arguments(terrain: Terrain, index: int) -> dict[str, Any]:
    """A tile's own arguments, with the terrain's `SHARED` keys that its function takes."""
    tile = terrain.tiles[index]
    takes = inspect.signature(
        import_target(f"terrain.tiles.{index}", tile.target, tile.source)
    ).parameters
    return {key: getattr(terrain, key) for key in SHARED if key in takes} | tile.params
