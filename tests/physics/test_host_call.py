"""Python functions inside compiled programs that JAX can cache."""

import gc
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from rlpipe.physics.host_call import HostFunction

FROM_XLA = (jax.errors.JaxRuntimeError, ValueError)  # by the way in which JAX dispatched the call
PROGRAM = """
import jax, numpy as np
from rlpipe.physics.host_call import HostFunction

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
double = HostFunction(b"double", lambda result, values: np.multiply(values, 2, out=result))
values = jax.jit(lambda values: double((3,), values) + 1)(np.float32([1, 2, 3]))
print(values.tolist(), "/jax/compilation_cache/cache_hits" in events)
"""


@pytest.fixture(autouse=True)
def _on_the_cpu():
    """On a GPU, the native engine calls the host through JAX's own callback."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_it_runs_at_each_step_of_a_compiled_loop():
    add = HostFunction(b"add", lambda result, first, second: np.add(first, second, out=result))
    rows = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    sums = jax.lax.scan(lambda total, row: (add((2, 3), total, row),) * 2, 0 * rows[0], rows)[1]
    np.testing.assert_array_equal(sums, rows.cumsum(axis=0))


def test_its_exception_ends_the_program():
    def fail(result):
        raise MemoryError("no room")

    call = HostFunction(b"fail", fail)
    with pytest.raises(FROM_XLA, match="MemoryError: no room"):
        jax.jit(lambda: call((1,)))().block_until_ready()


def test_a_program_runs_while_any_function_of_its_identity_lives():
    twins = [HostFunction(b"twin", lambda result: result.fill(7)) for _ in range(2)]
    program = jax.jit(lambda: twins[-1]((1,))).lower().compile()
    twins.pop()
    gc.collect()
    assert program() == 7
    twins.pop()
    gc.collect()
    with pytest.raises(FROM_XLA, match="has been deleted"):
        program().block_until_ready()


@pytest.mark.slow
def test_another_process_takes_the_program_from_the_cache(tmp_path):
    cache = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", PROGRAM]
    said = [subprocess.check_output(command, env=os.environ | cache, text=True) for _ in range(2)]
    assert said == ["[3.0, 5.0, 7.0] False\n", "[3.0, 5.0, 7.0] True\n"]
