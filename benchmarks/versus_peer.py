"""rlpipe and MuJoCo Playground with Brax PPO, on Go1, one after the other.

    MENAGERIE_ROOT=FOLDER python benchmarks/versus_peer.py [--walk SECONDS] [--native]

The peer is installed into outputs/peer-env. Run this on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from peer_protocol import Order, Result, Shape
from peers import Peer
from timing import QUIET, bare_speeds, measure
from walk_time import often_saved, time_to_walk

PACKAGES = ("playground==0.2.0", "brax==0.14.2", "jax<0.10")
WORLDS, SHAPE = 512, Shape(24, 4, 8, 5, [128, 128, 64])
SAME = [
    *("robot=go1", f"num_envs={WORLDS}", f"robot.substeps={SHAPE.substeps}", "device=cpu", *QUIET),
    *("ppo.rollout_steps=24", "ppo.epochs=4", "ppo.minibatches=8", "ppo.symmetry=false"),
    "robot.collisions=feet",  # as in the peer's model
]
RUNS = {  # overrides and iterations; they share one compile cache
    "mjx, cold cache": (["physics=mjx"], 14),
    "mjx, warm cache, other seed and lr": (["physics=mjx", "seed=1", "ppo.lr=5e-4"], 14),
    "native, cold cache": (["physics=native", "xla.clear_cache=true"], 30),
}
OUR_RECIPE = {"learning_rate": 1e-3, "entropy_cost": 0.005}


def run_peer(environment: Path, walk_s: float | None, recipe: dict[str, float]) -> Result:
    """Playground on MJX, with a cold cache, and `recipe` over the one that it ships."""
    peer = Peer("Playground", "peer_playground.py", PACKAGES, environment, keeps_programs=False)
    options = {"impl": "jax", **recipe}
    order = Order(WORLDS, walk_s or 30, False, SHAPE, 6, 20 if walk_s else 0, options)
    environment.parent.mkdir(parents=True, exist_ok=True)
    return peer.run(order, environment.with_suffix(".log"))


def main() -> None:
    """Print the peer's figures, and then each of rlpipe's against them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walk", type=float, help="also time to walk, with this cap for the peer")
    parser.add_argument("--peer-env", type=Path, default=Path("outputs/peer-env"))
    parser.add_argument("--native", action="store_true", help="leave out rlpipe on MJX")
    args = parser.parse_args()
    peer = run_peer(args.peer_env, args.walk, OUR_RECIPE)
    first_update_s, batch = peer.marks[0]
    # Brax compiles its second iteration again, hence the median.
    steps_per_s = batch / np.median(np.diff([seconds for seconds, _ in peer.marks]))
    print(
        f"peer: {steps_per_s:,.0f} steps/s, first update after {first_update_s:.1f} s, "
        f"{peer.peak_gb:.2f} GB",
        *peer.scores[-1:],
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, (overrides, iterations) in [*RUNS.items()][-1 if args.native else 0 :]:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            run = measure(folder, [*SAME, *overrides], iterations, Path(scratch, "cache"))
            print(
                f"{name}: {run.steps_per_s:,.0f} steps/s "
                f"({run.steps_per_s / steps_per_s:.2f}x), "
                f"first update after {run.first_update_s:.1f} s "
                f"({run.first_update_s / first_update_s:.2f}x), {run.peak_gb:.2f} GB, "
                f"{sum(row['guard/bad_steps'] for row in run.rows):.0f} diverged steps",
                flush=True,
            )
        bare, _, kept = bare_speeds(run)
        print(f"native keeps {kept / bare:.0%} ({kept:,.0f} of {bare:,.0f} steps/s)", flush=True)
        if args.walk:
            overrides = ["robot=go1", "device=cpu", *QUIET, *often_saved(5)]
            run = measure(Path(scratch, "walk"), overrides, cache=Path(scratch, "walk-cache"))
            print(f"rlpipe walks {time_to_walk(run)}", flush=True)
            print(f"peer, its own recipe: {run_peer(args.peer_env, args.walk, {}).scores[-1]}")


if __name__ == "__main__":
    main()
