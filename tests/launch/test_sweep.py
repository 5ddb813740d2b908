import csv

import numpy as np
import pytest
from support import SMALL, cli, mlflow_at, rows_of, status_of, steps

from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand
from rlpipe.launch.sweep import place_trials
from rlpipe.runs.ranking import mean_and_interval


def digests(*typed):
    trials = place_trials([compose(lines) for lines in expand(list(typed), multirun=True)])
    return {trial.folder.path.name[-10:] for trial in trials}


@pytest.mark.slow
def test_a_trial_is_known_by_its_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = digests("ppo.lr=1e-3,3e-4", "seed=0,1")
    assert len(grid) == 4
    assert grid == digests("seed=1,0", "ppo.lr=0.0003,0.001,1e-3", "physics=native", "render=none")
    assert grid < digests("ppo.lr=1e-3,3e-4", "seed=range(3)")
    assert len(digests("debug=nan,hang")) == 2


def test_intervals_are_students():
    assert mean_and_interval(np.array([1.0, 2.0, 3.0])) == pytest.approx(
        (2, 4.303 / 3**0.5), rel=1e-3
    )


@pytest.mark.slow
def test_a_sweep_survives_a_failure_and_grows(tmp_path):
    term = "+task.rewards.x={_target_:user_terms.constant,weight:1,value:0}"
    command = ["-m", *SMALL, steps(12), term, "launcher.parallel=2"]
    output = cli(*command, "task.rewards.x.value=1e30,0", cwd=tmp_path, status=1)
    assert "failed" in output and "nan: task.rewards.x" in output and "finished" in output
    sweep = tmp_path / "outputs/sweeps/cartpole-cartpole"
    (first,) = [run for run in sweep.glob("[!.]*") if status_of(run)["state"] == "finished"]
    written = (first / "metrics.jsonl").read_bytes()
    assert "nothing to do" in cli(*command, "seed=1,0", "task.rewards.x.value=0.0", cwd=tmp_path)
    runs = list(sweep.glob("[!.]*"))
    assert len(runs) == 3 and (first / "metrics.jsonl").read_bytes() == written

    cli("compare", f"exp_dir={sweep}", cwd=tmp_path)
    with (sweep / "compare.csv").open() as file:
        (good,) = [row for row in csv.DictReader(file) if row["seeds"] == "2"]
    finals = [
        rows_of(run)[-1]["episode/return"] for run in runs if status_of(run)["state"] == "finished"
    ]
    assert float(good["episode/return"]) == pytest.approx(np.mean(finals))

    cli("sync", cwd=tmp_path)
    client = mlflow_at(tmp_path / "outputs/mlflow.db")
    logged = client.search_runs([client.get_experiment_by_name("rlpipe").experiment_id])
    (parent,) = [run for run in logged if "mlflow.parentRunId" not in run.data.tags]
    children = [r for r in logged if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(children) == 3 and "seed=1 x.value=0" in {r.info.run_name for r in children}
