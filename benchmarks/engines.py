"""The GPU checks and benchmark. Without a GPU, the same runs on the CPU at small sizes.

python benchmarks/engines.py [--engines mjx warp] [--worlds 1024 4096] [--no-walk]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import QUIET, Measured, measure
from walking_test import walking_test

from rlpipe.config.sizing import accelerator_plugins, visible_gpus

HERE = Path(__file__).parent


def share_of_bare(run: Measured) -> str:
    output = subprocess.check_output([sys.executable, HERE / "bare.py", run.folder], text=True)
    bare, training = map(float, output.split()[-2:])
    return f"{training / bare:.0%} of bare physics ({training:,.0f} of {bare:,.0f} steps/s)"


def time_to_walk(folder: Path, overrides: list[str]) -> str:
    """From launch to the first checkpoint that tracks within 0.15 m/s, with at most one fall."""
    often = ["checkpoint.every_s=5", "checkpoint.keep=1000"]
    run = measure(folder, [*overrides, *QUIET, *often], cache=folder.with_suffix(".cache"))
    for row in run.rows:
        saved = (folder / "checkpoints" / str(row["step"])).exists()
        if saved and row["task/velocity_error"] < 0.3:
            export = ["export", f"exp_dir={folder}", f"checkpoint.load={row['step']}"]
            subprocess.check_output([sys.executable, "-m", "rlpipe", *export])
            scores = walking_test(folder / "export")
            if scores["velocity_error"] <= 0.15 and scores["falls"] <= 1:
                return f"{row['perf/time'] - run.launched:.0f} s, step {row['step']:,}: {scores}"
    return "not reached"


def main() -> None:
    gpu = bool(visible_gpus() and accelerator_plugins())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", default=["mjx", "warp"])
    parser.add_argument(
        "--worlds", nargs="+", type=int, default=[1024, 4096, 8192] if gpu else [64]
    )
    parser.add_argument("--no-checks", action="store_true")
    parser.add_argument("--no-walk", action="store_true")
    args = parser.parse_args()
    print("On the GPU." if gpu else "No GPU: these are figures of the CPU.")
    if not args.no_checks:
        tests = [HERE.parent / "tests/physics", HERE.parent / "tests/training/test_sharding.py"]
        environment = os.environ | {"RLPIPE_TEST_PLATFORMS": "cuda,cpu" if gpu else "cpu"}
        command = [sys.executable, "-m", "pytest", "-q", "-k", "not four_devices", *tests]
        subprocess.run(command, env=environment, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        for engine in args.engines:
            for worlds in args.worlds:
                overrides = [f"physics={engine}", f"num_envs={worlds}", *QUIET]
                run = measure(Path(scratch, f"{engine}-{worlds}"), overrides, 30 if gpu else 5)
                print(
                    f"{engine}, {worlds} worlds: training {run.steps_per_s:,.0f} steps/s, "
                    f"{run.worker_peak_gb:.2f} GB on the host, {share_of_bare(run)}",
                    flush=True,
                )
        for engine in [] if args.no_walk else args.engines if gpu else ["native"]:
            result = time_to_walk(Path(scratch, f"walk-{engine}"), [f"physics={engine}"])
            print(f"{engine}, time to walk: {result}", flush=True)


if __name__ == "__main__":
    main()
