"""Kill a run at random moments, and compare it with the run that was left in peace.

python benchmarks/kills.py [KILLS] [OVERRIDE ...]
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from timing import launch, measure, read_rows

from rlpipe.runs import checkpoints

RUN = ["task=cartpole", "num_envs=64", "total_steps=4e5", "render=none", "checkpoint.every_s=0.2"]


def main() -> None:
    kills, rng = int(sys.argv[1]) if sys.argv[1:] else 20, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        overrides = [*RUN, f"tracking.uri=sqlite:///{scratch}/mlflow.db", *sys.argv[2:]]
        calm, folder = (
            measure(Path(scratch, "calm"), [*overrides, "tracking=none"]),
            Path(scratch, "killed"),
        )
        for kill in range(kills):
            process = launch(folder, overrides)
            if kill % 4 == 0:  # somewhere in start-up
                time.sleep(rng.uniform(0, calm.first_update_s))
            else:  # somewhere in training, saving or evaluating
                goal = len(calm.rows) * (kill + rng.random()) / (kills + 1)
                while len(read_rows(folder)) < goal and process.poll() is None:
                    time.sleep(0.05)
            workers = [
                child for child in process.children() if "worker" in " ".join(child.cmdline())
            ]
            process.kill()
            process.wait()
            time.sleep(0.5)
            for worker in workers:
                with contextlib.suppress(psutil.NoSuchProcess):
                    assert worker.status() == "zombie", "a worker outlived its supervisor"
            print(f"kill {kill + 1} at iteration {len(read_rows(folder))}", flush=True)
        killed = measure(folder, overrides)
        rows = [
            [{k: v for k, v in row.items() if not k.startswith("perf/")} for row in run.rows]
            for run in (calm, killed)
        ]
        ours, theirs = (checkpoints.find(run.folder, "latest").arrays() for run in (calm, killed))
        assert rows[0] == rows[1], "the metrics differ"
        assert all(np.array_equal(ours[name], theirs[name]) for name in ours), "the states differ"

        from rlpipe.tracking.mlflow.store import Store

        client = Store(f"{scratch}/mlflow.db").client
        (logged,) = client.search_runs([client.get_experiment_by_name("rlpipe").experiment_id])
        history = client.get_metric_history(logged.info.run_id, "loss/total")
        assert [(m.step, m.value) for m in history] == [
            (r["step"], r["loss/total"]) for r in rows[0]
        ]
        print(f"{kills} kills: the same {len(ours)} arrays and {len(rows[0])} rows, in MLflow too.")


if __name__ == "__main__":
    main()
