"""Go1's time to walk with this code, and with an earlier commit, one after the other.

    python benchmarks/versus_release.py [--commit 9f55fce] [--seeds 0 1 2]

Each run starts with a cold cache. Run this in a clone, on an idle machine.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from timing import QUIET, measure
from walk_time import WORTH_A_TEST, often_saved, time_to_walk

ROOT = Path(__file__).parents[1]
OUR_STEPS, THEIR_STEPS = 400_000, 1_100_000
THEIR_WORTH_A_TEST = 0.3  # lower than ours, since that training has no swerves or stumbles


def unpack(commit: str, folder: Path) -> Path:
    """Laid out as it is installed."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for part in ("conf", "tasks"):
        (folder / part).rename(folder / "rlpipe" / part)
    return folder


def main() -> None:
    """Print both times for each seed, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="9f55fce")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sides = {
            "today": (None, OUR_STEPS),
            args.commit: (unpack(args.commit, Path(scratch, "code")), THEIR_STEPS),
        }
        for seed in args.seeds:
            runs, seconds = {}, []
            for name, (code, steps) in sides.items():
                place = Path(scratch, f"{name}-{seed}")
                overrides = ["robot=go1", "device=cpu", f"seed={seed}", f"total_steps={steps}"]
                overrides += [*QUIET, *often_saved(4)]
                runs[name] = measure(place / "run", overrides, cache=place / "cache", code=code)
            for name, run in runs.items():
                walked = time_to_walk(run, WORTH_A_TEST if name == "today" else THEIR_WORTH_A_TEST)
                seconds.append(walked.seconds)
                print(f"{name}: starts in {run.first_update_s:.0f} s, walks {walked}")
            print(f"seed {seed}: {seconds[0] / seconds[1]:.2f} of the time", flush=True)


if __name__ == "__main__":
    main()
