"""rlpipe and MuJoCo Playground with Brax PPO, on Go1, one after the other.

    MENAGERIE_ROOT=FOLDER python benchmarks/versus_peer.py [--walk SECONDS]

The peer is installed into outputs/peer-env. Run this on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from engines import share_of_bare, time_to_walk
from timing import QUIET, measure

HERE = Path(__file__).parent
# The peer's batch, networks and substeps.
SAME = ["robot=go1", "num_envs=512", "robot.substeps=5", "device=cpu", *QUIET]
RUNS = {  # overrides and iterations; they share one compile cache
    "mjx, cold cache": (["physics=mjx"], 14),
    "mjx, warm cache, other seed and lr": (["physics=mjx", "seed=1", "ppo.lr=5e-4"], 14),
    "native, cold cache": (["physics=native", "xla.clear_cache=true"], 30),
}
OWN_RECIPE = ["--lr", "3e-4", "--entropy", "0.01"]  # as Playground ships it


def run_peer(environment: Path, *arguments: str) -> dict:
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        packages = ["playground==0.2.0", "brax==0.14.2", "jax<0.10"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    output = subprocess.check_output([python, HERE / "peer.py", *arguments], text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walk", type=float, help="also time to walk, with this cap for the peer")
    parser.add_argument("--peer-env", type=Path, default=Path("outputs/peer-env"))
    args = parser.parse_args()
    length = ["--seconds", str(args.walk), "--scores", "2"] if args.walk else []
    peer = run_peer(args.peer_env, *length)
    print(f"peer: {peer}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, (overrides, iterations) in RUNS.items():
            folder = Path(tempfile.mkdtemp(dir=scratch))
            run = measure(folder, [*SAME, *overrides], iterations, Path(scratch, "cache"))
            print(
                f"{name}: {run.steps_per_s:,.0f} steps/s "
                f"({run.steps_per_s / peer['steps_per_s']:.2f}x), "
                f"first update after {run.first_update_s:.1f} s "
                f"({run.first_update_s / peer['first_update_s']:.2f}x), {run.peak_gb:.2f} GB, "
                f"{sum(row['guard/bad_steps'] for row in run.rows):.0f} diverged steps",
                flush=True,
            )
        print(f"native keeps {share_of_bare(run)}", flush=True)
        if args.walk:
            ours = time_to_walk(Path(scratch, "walk"), ["robot=go1"])
            print(f"rlpipe walks after {ours}", flush=True)
            print(f"peer, its own recipe: {run_peer(args.peer_env, *length, *OWN_RECIPE)}")


if __name__ == "__main__":
    main()
