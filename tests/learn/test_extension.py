"""A larger total_steps does not raise the rate of a linear schedule."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import BATCH, TINY, assert_same_run, cli, rows_of, steps
from tracked_runs import base_config

from rlpipe.config.validate import updated
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.schedule import EXTENSION, progress_at
from rlpipe.worker.session import resumed_extension


def config_for(iterations, schedule="linear"):
    return updated(base_config(), {"total_steps": iterations * BATCH, "ppo.schedule": schedule})


def resumed(done, trained, config, extension=None):
    """The extension in force, the share of the rate at each later update, and what was said."""
    notes = json.loads(json.dumps({"config": trained.to_dict(), EXTENSION: extension}))
    checkpoint = Checkpoint(Path(), done * BATCH, notes)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        extension = resumed_extension(checkpoint, config)
    said = output.getvalue().splitlines()
    later = range(done * BATCH, config.steps, BATCH)
    return extension, [1 - progress_at(step, config.steps, extension) for step in later], said


def test_an_extension_falls_from_the_last_rate_to_zero_at_the_new_end():
    first, rates, (said,) = resumed(10, config_for(10), config_for(14))
    assert rates == pytest.approx([0.1, 0.075, 0.05, 0.025]) and "from the 10% of" in said
    assert resumed(12, config_for(14), config_for(14), first)[1:] == (rates[2:], [])
    assert resumed(12, config_for(14), config_for(15), first)[1] == pytest.approx(rates[1:])
    assert resumed(7, config_for(10), config_for(9))[1] == pytest.approx([2 / 9, 1 / 9])


def test_a_run_that_is_not_extended_keeps_its_schedule():
    assert resumed(7, config_for(10), config_for(10))[1:] == ([1 - n / 10 for n in (7, 8, 9)], [])
    switched = resumed(10, config_for(10, "adaptive"), config_for(20))
    assert switched[1][0] == 0.5 and not switched[2]


@pytest.mark.slow
def test_an_extended_run_logs_a_falling_rate_and_resumes_exactly(tmp_path):
    typed = [*TINY, "ppo.schedule=linear", "checkpoint.every_s=0", "checkpoint.keep=9"]
    run, again = tmp_path / "run", tmp_path / "again"
    cli(*typed, steps(4), "exp_dir=run", cwd=tmp_path)
    assert "falls from the 25% of its first value" in cli(steps(8), "exp_dir=run", cwd=tmp_path)
    rates = [row["ppo/lr"] for row in rows_of(run)]
    np.testing.assert_allclose(rates, np.array([16, 12, 8, 4, 4, 3, 2, 1]) / 16e3, rtol=1e-5)

    shutil.copytree(run, again)
    for lost in (7, 8):  # as if it had been killed
        shutil.rmtree(again / f"checkpoints/{lost * BATCH}", ignore_errors=True)
    status = json.loads((again / "status.json").read_text()) | {"state": "interrupted"}
    (again / "status.json").write_text(json.dumps(status))
    cli("exp_dir=again", cwd=tmp_path)
    assert_same_run(run, again)
