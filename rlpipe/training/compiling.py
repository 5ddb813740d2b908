"""Compiler options for programs that take longer to compile than their own code takes to run."""

from functools import cache
from typing import Any

import jax


@cache
def quick_options(engine: str) -> dict[str, Any]:
    """Around the native engine, the compiled code is a small part of a step."""
    if engine != "native" or jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    older_emitters = {"xla_cpu_use_fusion_emitters": False}  # they compile twice as fast
    try:
        jax.jit(lambda: 0, compiler_options=older_emitters).lower().compile()
    except jax.errors.JaxRuntimeError:  # newer versions of JAX have dropped them
        return options
    return options | older_emitters
