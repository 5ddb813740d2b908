"""Compiler options for the programs that step an engine, on a CPU."""

import os
from functools import cache
from typing import Any

import jax

from rlpipe.physics.traits import ENGINES, HOST_ENGINE


def options_for(engine: str = HOST_ENGINE) -> dict[str, Any]:
    """For `jax.jit` on the default back end. Those of the default engine compile soonest.

    A flag in XLA_FLAGS wins.
    """
    if jax.default_backend() != "cpu":
        return {}
    own, options = os.environ.get("XLA_FLAGS", ""), ENGINES[engine].cpu_compiler_options
    return {name: value for name, value in options.items() if name not in own} | _older_emitters()


@cache
def _older_emitters() -> dict[str, Any]:
    """The option that selects them, if JAX still has them. They compile twice as fast.

    With the newer ones of JAX 0.10, compile time and run time grow exponentially with the length of
    a kinematic chain in MJX, and an arm takes minutes. Later versions of JAX are fine.
    """
    option = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=option).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return option
