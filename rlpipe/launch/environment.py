"""The environment variables that set JAX up. They take effect only before it is imported."""

import os
import shutil
from pathlib import Path

from rlpipe.caches import cache_root
from rlpipe.config.schema import Config
from rlpipe.config.sizing import usable_cores
from rlpipe.physics.traits import ENGINES

CACHE_BYTES = 2 * 10**9
MIN_WORLDS_PER_DEVICE = 32


def cache_folder() -> Path:
    return cache_root() / "xla"


def clear_cache() -> None:
    shutil.rmtree(cache_folder(), ignore_errors=True)


def cpu_devices(config: Config) -> int:
    """How many devices JAX makes of the CPU."""
    traits = ENGINES.get(config.physics.engine)
    split = config.device == "cpu" and traits and traits.wants_device_per_core
    if config.xla.cpu_devices or not split:
        return config.xla.cpu_devices or 1
    worlds = config.worlds // config.launcher.nodes
    most = min(len(usable_cores()), worlds // MIN_WORLDS_PER_DEVICE)
    return max((count for count in range(1, most + 1) if worlds % count == 0), default=1)


def jax_environment(config: Config) -> dict[str, str]:
    """What to add to the user's environment. Where that sets a flag itself, it wins."""
    xla, flags = config.xla, []
    if not xla.triton_gemm:
        flags.append("--xla_gpu_enable_triton_gemm=false")
    devices = cpu_devices(config)
    if devices > 1:
        flags.append(f"--xla_force_host_platform_device_count={devices}")
    own = os.environ.get("XLA_FLAGS", "")
    flags = [flag for flag in flags if flag.partition("=")[0] not in own]
    defaults = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": str(xla.preallocate).lower(),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # NumPy does little here, and its idle threads would spin against MuJoCo's.
        "OPENBLAS_NUM_THREADS": "1",
        "PJRT_NPROC": str(len(usable_cores())),  # XLA's threads; it knows nothing of a CPU quota
    }
    if xla.cache:
        defaults |= {
            "JAX_COMPILATION_CACHE_DIR": str(cache_folder()),
            # With a size limit JAX also locks the cache, which parallel jobs need.
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(CACHE_BYTES),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.3",
        }
    return {key: os.environ.get(key, value) for key, value in defaults.items()} | {
        "XLA_FLAGS": " ".join([*flags, own]).strip(),
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # the networks set their own
        "JAX_PLATFORMS": "cuda,cpu" if config.device == "gpu" else "cpu",
        "JAX_ENABLE_X64": "0",
    }
