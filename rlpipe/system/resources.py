"""The machine's GPUs and cores, found without importing JAX."""

import os
import random
import subprocess
from functools import cache
from importlib import metadata

# Under a CPU quota, each process draws its own block of the host's cores. Otherwise all the
# containers of a host would pin their trials to its first cores.
_OFFSET = random.SystemRandom().random()


@cache
def visible_gpus() -> list[str]:
    """The NVIDIA GPUs that this process may use, as CUDA_VISIBLE_DEVICES would name them."""
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return found.stdout.split()
    return [gpu for gpu in chosen.split(",") if gpu not in ("", "-1")]


def accelerator_plugins() -> dict[str, str]:
    """The installed JAX plug-ins and their versions."""
    entries = metadata.entry_points(group="jax_plugins")
    return {entry.dist.name: entry.dist.version for entry in entries if entry.dist}


def usable_cores() -> list[int]:
    """The ids of the cores that this process may keep busy, by its affinity, CPU quota and job."""
    import joblib

    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
    cores = sorted(affinity(0) if affinity else range(os.cpu_count() or 1))
    count = min(joblib.cpu_count(), len(cores))
    first = count * int(_OFFSET * (len(cores) // count))
    return cores[first : first + count][: int(os.environ.get("SLURM_CPUS_PER_TASK", count))]
