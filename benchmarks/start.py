"""Go1's start and speed on a CPU, and its steps to a first walk. Run this on an idle machine.

python benchmarks/start.py [--repeats 3] [--walk-seeds 23 24 25 26 27]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from timing import QUIET, bare_speeds, measure
from walk_time import often_saved, time_to_walk

GO1 = ["robot=go1", "device=cpu", *QUIET]
ITERATIONS, WALK_STEPS = 60, 700_000


def start_and_speed(scratch: Path) -> dict[str, float]:
    """Of a run with an empty cache, and then of another seed with the cache that it leaves."""
    cold = measure(scratch / "cold", GO1, 1, scratch / "cache")
    warm = measure(scratch / "warm", [*GO1, "seed=1"], ITERATIONS, scratch / "cache")
    engine, _, iteration = bare_speeds(warm)
    return {
        "launch to the first update, cold cache (s)": cold.first_update_s,
        "the same, warm cache (s)": warm.first_update_s,
        "training (steps/s)": warm.steps_per_s,
        "share of an iteration that MuJoCo takes": iteration / engine,
    }


def main() -> None:
    """Print the median of each figure, and then each seed's first walk."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--walk-seeds", nargs="*", type=int, default=[23, 24, 25, 26, 27])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        repeats = [start_and_speed(Path(scratch, f"repeat-{n}")) for n in range(args.repeats)]
        for name in repeats[0] if repeats else ():
            print(f"{name}: {statistics.median(r[name] for r in repeats):,.2f}", flush=True)
        for seed in args.walk_seeds:
            overrides = [*GO1, f"seed={seed}", f"total_steps={WALK_STEPS}", *often_saved(2)]
            run = measure(Path(scratch, f"seed-{seed}"), overrides)
            print(f"seed {seed} walks {time_to_walk(run)}", flush=True)


if __name__ == "__main__":
    main()
