"""The CPU time of `rlpipe status` and `rlpipe compare` on a large sweep.

    python benchmarks/many_runs.py RUN [--runs 1000] [--rows 300]

The sweep is made of copies of the finished run in the folder RUN, with five seeds for each learning
rate. The copies have that run's config, metric names and records, and empty checkpoint folders.
"""

import argparse
import json
import random
import resource
import shutil
import tempfile
import uuid
from pathlib import Path

from timing import output_of

from rlpipe.config.validate import to_yaml, updated
from rlpipe.runs import checkpoints
from rlpipe.runs.files import read_json
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import read_rows

SEEDS = 5


def make_sweep(source: RunFolder, sweep: Path, runs: int, rows: int) -> None:
    """Fill the folder `sweep` with `runs` finished trials of `rows` iterations each."""
    rng, config = random.Random(0), source.config()
    template, steps = next(read_rows(source.metrics_file)), rows * config.batch_steps
    metrics = "".join(
        json.dumps({key: rng.random() for key in template} | {"step": step}) + "\n"
        for step in range(config.batch_steps, steps + 1, config.batch_steps)
    )
    for number in range(runs):
        trial = RunFolder(sweep / f"trial-{number:04d}")
        shutil.copytree(source.starts, trial.starts, ignore=shutil.ignore_patterns("code"))
        (trial.checkpoints / str(checkpoints.steps_in(source.checkpoints)[-1])).mkdir(parents=True)
        changes = {"seed": number % SEEDS, "ppo.lr": 1e-5 * (1 + number // SEEDS)}
        text = to_yaml(
            updated(config, changes | {"exp_dir": str(trial.path), "total_steps": steps})
        )
        score = rng.random()
        status = {"uid": uuid.uuid4().hex, "path": str(trial.path), "final_return": score}
        scores = read_json(source.eval_file) | {"step": steps, "return": score}
        trial.config_file.write_text(text)
        trial.launch_file.write_text(text)
        trial.metrics_file.write_text(metrics)
        trial.status_file.write_text(json.dumps(source.status() | status | {"step": steps}))
        trial.eval_file.write_text(json.dumps(scores))


def cpu_seconds(*arguments: str) -> float:
    """The user and system time of one rlpipe command, its imports included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of("-m", "rlpipe", *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as sweep:
        make_sweep(RunFolder.existing(options.run), Path(sweep), options.runs, options.rows)
        for command in ("status", "compare"):
            seconds = cpu_seconds(command, f"exp_dir={sweep}")
            print(f"{command}: {seconds:.1f} s of CPU time for {options.runs:,} runs", flush=True)


if __name__ == "__main__":
    main()
