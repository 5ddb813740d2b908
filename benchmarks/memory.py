"""The memory estimate against the worker's measured peak.

MENAGERIE_ROOT=FOLDER python benchmarks/memory.py
"""

import tempfile
from pathlib import Path

from timing import QUIET, measure

from rlpipe.diagnose.memory import estimate
from rlpipe.runs.folder import RunFolder
from rlpipe.scene.scene import open_scene

CASES = [
    ["robot=go1", "num_envs=512"],
    ["robot=go1", "num_envs=5120"],
    ["robot=g1", "num_envs=1024"],
    ["robot=g1", "physics=mjx", "num_envs=256", "xla.cache=false"],
]

if __name__ == "__main__":
    for overrides in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            run, folder = measure(Path(scratch), [*overrides, *QUIET], 2), RunFolder(scratch)
            need = estimate(
                open_scene(folder.model, folder.config().environment).model,
                folder.config().workload,
            )
            print(
                f"{' '.join(overrides)}: estimated {need.total / 1e9:.2f} GB, "
                f"measured {run.worker_peak_gb:.2f} GB",
                flush=True,
            )
