"""Running the real command line and measuring it from outside."""

import contextlib
import os
import shlex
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


class Failed(SystemExit):
    """A measurement could not be made. Unless it is caught, it ends the script with its message."""


@dataclass
class Measured:
    """A run that has ended."""

    folder: Path
    launched: float
    rows: list[Row]
    peak_gb: float  # of all its processes together
    worker_peak_gb: float
    gpu_peak_gb: float | None = None

    @property
    def first_update_s(self) -> float:
        """From the launch."""
        return self.rows[0]["perf/time"] - self.launched

    @property
    def steps_per_s(self) -> float:
        """From the clock between iterations, so that it includes logging and guards."""
        gaps = np.diff([row["perf/time"] for row in self.rows])
        return self.rows[0]["step"] / float(np.median(gaps))

    @property
    def marks(self) -> list[tuple[float, int]]:
        """Seconds since the launch and steps so far, at the end of each iteration."""
        return [(row["perf/time"] - self.launched, row["step"]) for row in self.rows]


def read_rows(folder: Path) -> list[Row]:
    """The run's metrics so far."""
    return list(metrics.read_rows(folder / "metrics.jsonl"))


def launch(folder: Path, overrides: list[str], cache: Path | None = None) -> psutil.Popen:
    """Start training. `cache` holds compiled programs."""
    environment = os.environ | ({"RLPIPE_CACHE": str(cache)} if cache else {})
    command = [sys.executable, "-m", "rlpipe", *overrides, f"exp_dir={folder}"]
    return psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def gpu_used_gb(gpu: str) -> float | None:
    """Of the whole card, since a container cannot see its processes' shares. None if not told."""
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={gpu}"]
    answer = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout.strip()
    return int(answer) * 2**20 / 1e9 if answer.isdigit() else None


def measure(
    folder: Path,
    overrides: list[str],
    iterations: int | None = None,
    cache: Path | None = None,
    seconds: float | None = None,
    gpu: str | None = None,
) -> Measured:
    """Run to the end, or until both `iterations` and `seconds` of training are done.

    `gpu` names a card to watch. What it held before the launch does not count.
    """
    idle = gpu_used_gb(gpu) if gpu else None
    launched, process = time.time(), launch(folder, overrides, cache)
    peak, worker_peak, gpu_peak, stopping = 0, 0, 0.0, False
    try:
        while process.poll() is None:
            time.sleep(0.5)
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                sizes = [member.memory_info().rss for member in family]
                peak, worker_peak = max(peak, sum(sizes)), max(worker_peak, *sizes)
            if gpu and idle is not None:
                gpu_peak = max(gpu_peak, (gpu_used_gb(gpu) or 0) - idle)
            if (iterations or seconds) and not stopping:
                rows = read_rows(folder)
                trained = time.time() - rows[0]["perf/time"] if rows else -1
                if stopping := len(rows) >= (iterations or 1) and trained >= (seconds or 0):
                    process.terminate()
    finally:
        if process.poll() is None:  # the benchmark itself was stopped
            process.terminate()
    if process.returncode not in (0, 143):
        raise Failed(f"The run ended with status {process.returncode}; see {folder / 'train.log'}")
    rows = read_rows(folder)
    return Measured(folder, launched, rows, peak / 1e9, worker_peak / 1e9, gpu_peak or None)


def output_of(*arguments: str | Path) -> str:
    """What Python prints when it is given these arguments."""
    answer = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if answer.returncode:
        last = "".join(answer.stderr.strip().splitlines()[-1:])
        raise Failed(f"python {shlex.join(map(str, arguments))} failed: {last}")
    return answer.stdout


def bare_speeds(run: Measured) -> list[float]:
    """The steps/s of the run's engine alone, of its rollout, and of its whole iteration."""
    return [*map(float, output_of(Path(__file__).with_name("bare.py"), run.folder).split()[-3:])]
