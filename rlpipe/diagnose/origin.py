"""Finding the line of Python that made a NaN or an extreme value.

JAX's own `debug_nans` stops at the first NaN that any operation makes, even one that a `where` then
discards, and it ignores extreme values. This runs the function one operation at a time and
follows the bad number back from the result.
"""

import linecache
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from rlpipe.config.targets import is_library

PACKAGE = str(Path(__file__).parents[1])


class Origin(NamedTuple):
    """A JAX operation, and the place in the source that called it."""

    operation: str
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        code = linecache.getline(self.file, self.line).strip()
        place = f'File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {code}\n  (operation: {self.operation})"


def find_origin(function: Callable[[], jax.Array], limit: float) -> Origin | None:
    """Trace a bad result back to its source line.

    Returns None if the result is within `limit`, or if the bad value came from outside `function`.
    """
    with jax.disable_jit():  # unrolls loops and inlines calls, so each operation has its own line
        traced = jax.make_jaxpr(function)()
    program = traced.jaxpr
    makers = {var: equation for equation in program.eqns for var in equation.outvars}
    made = [var for var in makers if type(var).__name__ != "DropVar"]
    everything = core.ClosedJaxpr(
        program.replace(outvars=made, debug_info=program.debug_info._replace(result_paths=None)),
        traced.consts,
    )
    values = dict(zip(made, core.jaxpr_as_fun(everything)(), strict=True))

    def badness(var: Any) -> int:
        """2 for a NaN, 1 for a value beyond the limit, and 0 otherwise."""
        if isinstance(var, core.Literal) or var not in values:
            return 0
        if not jnp.issubdtype(var.aval.dtype, jnp.floating):
            return 0
        value = np.asarray(values[var])
        return 2 if np.isnan(value).any() else int((np.abs(value) > limit).any())

    var, trail = program.outvars[0], []
    while badness(var):
        trail.append(makers[var])
        var = max(makers[var].invars, key=badness, default=None)
        if var is None:
            break
    return _best_line(trail[::-1])


def _best_line(trail: list[Any]) -> Origin | None:
    """The earliest place on the trail in the user's own code, or else the earliest at all."""
    origins = []
    for equation in trail:
        frames = equation.source_info.traceback.frames if equation.source_info.traceback else []
        for frame in frames:
            if frame.file_name.startswith(PACKAGE) or not is_library(frame.file_name):
                name = equation.params.get("name", equation.primitive.name)
                origins.append(Origin(name, frame.file_name, frame.line_num, frame.function_name))
                break
    own = [origin for origin in origins if not origin.file.startswith(PACKAGE)]
    return next(iter(own or origins), None)
