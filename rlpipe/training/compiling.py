"""Compiler options for the programs that step an engine, on a CPU."""

from functools import cache
from typing import Any

import jax

from rlpipe.physics.traits import ENGINES


@cache
def options_for(engine: str) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    quick = ENGINES[engine].cpu_compiler_options
    # These compile twice as fast. With the newer ones of JAX 0.10, compile time and run time grow
    # exponentially with the length of a kinematic chain in MJX, and an arm takes minutes.
    older_emitters = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=older_emitters).lower().compile()
    except jax.errors.JaxRuntimeError:  # newer versions of JAX have dropped them, and are fine
        return quick
    return quick | older_emitters
