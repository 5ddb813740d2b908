"""The environment variables that configure JAX. They must be set before JAX is imported."""

import math
import os
import shutil

from rlpipe.config.schema import Config
from rlpipe.physics.traits import ENGINES
from rlpipe.system.caches import model_cache, xla_cache
from rlpipe.system.import_variables import import_variables
from rlpipe.system.resources import usable_cores

MIN_WORLDS_PER_DEVICE = 32
SPARE_THREADS = 16  # extra XLA threads for each device of `xla.cpu_devices`


def clear_cache() -> None:
    """Delete the caches of compiled programs and of built models."""
    for folder in (xla_cache(), model_cache()):
        shutil.rmtree(folder, ignore_errors=True)


def cpu_devices(config: Config) -> int:
    """The number of JAX devices to split the CPU into. Each rolls out its share of worlds."""
    traits = ENGINES.get(config.physics.engine)
    if config.xla.cpu_devices or config.device != "cpu" or not traits:
        return config.xla.cpu_devices or 1
    worlds, cores = config.worlds // config.launcher.nodes, len(usable_cores())
    if not traits.splits_cpu or (
        traits.has_threads and (config.task.make or config.physics.threads)
    ):
        return 1
    unit = math.gcd(worlds, cores) if traits.has_threads else worlds  # so that no core is left over
    most = min(cores, worlds // MIN_WORLDS_PER_DEVICE)
    return max((count for count in range(1, most + 1) if unit % count == 0), default=1)


def jax_environment(config: Config) -> dict[str, str]:
    """The variables to add to the environment of a run. The user's own flags take precedence."""
    xla, flags = config.xla, []
    if config.physics.deterministic:
        flags.append("--xla_gpu_deterministic_ops=true")
    if not xla.triton_gemm:
        flags.append("--xla_gpu_enable_triton_gemm=false")
    devices = cpu_devices(config)
    if devices > 1:
        flags.append(f"--xla_force_host_platform_device_count={devices}")
    own = os.environ.get("XLA_FLAGS", "")
    flags = [flag for flag in flags if flag.partition("=")[0] not in own]
    # An all-reduce holds one of XLA's threads until every device has joined it. Devices may begin
    # theirs in different orders, so with too few threads a sharded update on a CPU hangs.
    spare = SPARE_THREADS * devices if config.xla.cpu_devices and devices > 1 else 0
    defaults = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": str(xla.preallocate).lower(),
        "PJRT_NPROC": str(len(usable_cores()) + spare),  # XLA itself knows nothing of a CPU quota
    }
    return {
        **{key: os.environ.get(key, value) for key, value in defaults.items()},
        **import_variables(config.device, xla.cache),
        "XLA_FLAGS": " ".join([*flags, own]).strip(),
    }
