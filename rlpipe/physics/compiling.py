"""Compiler options for the programs that step an engine, on a CPU."""

import os
from functools import cache
from typing import Any

import jax

from rlpipe.physics.traits import ENGINES, HOST_ENGINE


def options_for(engine: str = HOST_ENGINE) -> dict[str, Any]:
    """The `compiler_options` for `jax.jit` of a program that steps `engine`.

    The default engine's options compile fastest. A flag in XLA_FLAGS takes precedence.
    """
    if jax.default_backend() != "cpu":
        return {}
    flags = os.environ.get("XLA_FLAGS", "")
    options = ENGINES[engine].cpu_compiler_options | _older_emitters()
    return {name: value for name, value in options.items() if name not in flags}


@cache
def _older_emitters() -> dict[str, Any]:
    """The option that selects XLA's older fusion emitters, or nothing if JAX no longer has them.

    They compile twice as fast. With the newer ones of JAX 0.10, compile time and run time grow
    exponentially with the length of a kinematic chain in MJX, and an arm takes minutes. Later
    versions of JAX are fine.
    """
    option = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=option).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return option
