"""What guards, checkpoints and tracking cost, as shares of the default walking run.

    python benchmarks/overhead.py

Two runs differ by more than 3% through noise alone. So each part's processor time is measured
by itself and set against that of the training that it accompanies.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from timing import measure

from rlpipe.assemble import make_trainer
from rlpipe.env.faults import Fault
from rlpipe.physics.compiling import options_for
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import append_row
from rlpipe.tracking import follower
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, open_sink
from rlpipe.training.programs import state_shapes
from rlpipe.trees import from_arrays


def cpu_s(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    jax.block_until_ready(function(*arguments))
    return time.process_time() - start


def main(scratch: Path) -> None:
    run = measure(scratch / "run", ["render=none", "tracking=none", "debug=hang"], iterations=30)
    folder = RunFolder(run.folder)
    config, checkpoint = folder.config(), checkpoints.find(run.folder, "latest")
    trainer = make_trainer(config, folder.model, folder.linked)
    arrays = checkpoint.arrays()
    state = jax.device_put(from_arrays(state_shapes(trainer), arrays, ""))
    inputs = state.learner, state.experience

    def compiled() -> Any:
        return jax.jit(lambda *a: trainer.collect(*a)).lower(*inputs).compile(options_for("native"))

    collect, learn = compiled(), jax.jit(trainer.learn)
    update = state.learner, collect(*inputs)[1], trainer.schedule(0)
    iteration = np.median([cpu_s(collect, *inputs) + cpu_s(learn, *update) for _ in range(5)])
    per_second = iteration * run.steps_per_s / config.batch_steps

    # Without physics, the checks stand out from the noise.
    trainer.env.engine = lambda physics, ctrl, fields: physics
    guarded = compiled()
    with mock.patch("rlpipe.env.task.world.first_fault", lambda *_: Fault(jnp.array(-1), 0, 0.0)):
        unguarded = compiled()
    checks = np.median([cpu_s(guarded, *inputs) - cpu_s(unguarded, *inputs) for _ in range(30)])
    busy = np.median([row["perf/rollout_s"] + row["perf/update_s"] for row in run.rows])
    between = 1 - busy * run.steps_per_s / config.batch_steps
    print(f"guards: {checks / iteration:.1%} in the rollout, {between:.1%} between iterations")

    save = np.median(
        [cpu_s(checkpoints.write, scratch / str(n), n, arrays, checkpoint.notes) for n in range(3)]
    )
    print(f"checkpoints: {save / (config.checkpoint.every_s * per_second):.2%}")

    sink = open_sink(Destination("mlflow", "rlpipe", f"{scratch}/mlflow.db"))

    def sync() -> None:
        sink.sync(RunReport(folder))

    first, rows = (
        cpu_s(sync),
        round(follower.EVERY_S * run.steps_per_s / config.batch_steps),
    )
    for number in range(rows):
        append_row(folder.metrics_file, run.rows[-1] | {"step": 10**9 + number})
    share = cpu_s(sync) / (follower.EVERY_S * per_second)
    print(f"tracking: {share:.2%}, after {first:.1f} s once to create the store")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
