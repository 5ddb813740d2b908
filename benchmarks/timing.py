"""Running the real command line and measuring it from outside."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from rlpipe.runs import metrics
from rlpipe.runs.metrics import Row

QUIET = ["render=none", "tracking=none", "eval.every=0"]


@dataclass
class Measured:
    folder: Path
    launched: float
    rows: list[Row]
    peak_gb: float  # of all its processes together
    worker_peak_gb: float

    @property
    def first_update_s(self) -> float:
        return self.rows[0]["perf/time"] - self.launched

    @property
    def steps_per_s(self) -> float:
        """From the clock between iterations, so that it includes logging and guards."""
        gaps = np.diff([row["perf/time"] for row in self.rows])
        return self.rows[0]["step"] / float(np.median(gaps))


def read_rows(folder: Path) -> list[Row]:
    return list(metrics.read_rows(folder / "metrics.jsonl"))


def launch(folder: Path, overrides: list[str], cache: Path | None = None) -> psutil.Popen:
    environment = os.environ | ({"RLPIPE_CACHE": str(cache)} if cache else {})
    command = [sys.executable, "-m", "rlpipe", *overrides, f"exp_dir={folder}"]
    return psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def measure(
    folder: Path, overrides: list[str], iterations: int | None = None, cache: Path | None = None
) -> Measured:
    """Run to the end, or stop after some iterations."""
    launched, process = time.time(), launch(folder, overrides, cache)
    peak, worker_peak, stopping = 0, 0, False
    while process.poll() is None:
        time.sleep(0.5)
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            sizes = [member.memory_info().rss for member in family]
            peak, worker_peak = max(peak, sum(sizes)), max(worker_peak, *sizes)
        if iterations and not stopping and len(read_rows(folder)) >= iterations:
            stopping = True
            process.terminate()
    if process.returncode not in (0, 143):
        sys.exit(f"The run failed; see {folder / 'train.log'}")
    return Measured(folder, launched, read_rows(folder), peak / 1e9, worker_peak / 1e9)
