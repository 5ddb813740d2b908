"""The environment variables that JAX and NumPy read when they are imported."""

import os

from rlpipe.system.caches import XLA_CACHE_BYTES, xla_cache


def import_variables(device: str, cache: bool) -> dict[str, str]:
    """The variables for `device` "cpu" or "gpu". The user's values override the defaults."""
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # NumPy does little here, and its idle threads would spin against MuJoCo's.
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_ENABLE_COMPILATION_CACHE": str(cache).lower(),
    }
    if cache:
        defaults |= {
            "JAX_COMPILATION_CACHE_DIR": str(xla_cache()),
            # With a size limit JAX also locks the cache, which parallel jobs need.
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(XLA_CACHE_BYTES),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.3",
        }
    return {key: os.environ.get(key, value) for key, value in defaults.items()} | {
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # the networks set their own
        "JAX_PLATFORMS": "cuda,cpu" if device == "gpu" else "cpu",
        "JAX_ENABLE_X64": "0",
    }
