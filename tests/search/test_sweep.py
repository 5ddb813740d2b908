import csv
import shutil

import mujoco
import numpy as np
import pytest
from begun_runs import begin
from support import (
    SMALL,
    TESTS,
    TINY,
    cli,
    mlflow_at,
    plan_of,
    rows_of,
    status_of,
    steps,
    trials_of,
)
from trained_run import copy_of_project, refused

from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand
from rlpipe.launch import dispatch
from rlpipe.runs.folder import Origin
from rlpipe.search.sweep import place_trials
from rlpipe.search.sweep_runner import run_sweep
from rlpipe.tracking.ranking import summarize


def digests(*typed):
    configs = [compose(lines) for lines in expand(list(typed), multirun=True)]
    trials = place_trials(configs, [Origin()] * len(configs))
    return {trial.folder.path.name[-10:] for trial in trials}


@pytest.mark.slow
def test_a_trial_is_known_by_its_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = digests("ppo.lr=1e-3,3e-4", "seed=0,1")
    assert len(grid) == 4
    assert grid == digests("seed=1,0", "ppo.lr=0.0003,0.001,1e-3", "physics=native", "render=none")
    assert grid < digests("ppo.lr=1e-3,3e-4", "seed=range(3)")
    assert len(digests("debug=nan,hang")) == 2


def trials(*typed):
    return trials_of(["-m", *typed, "exp_dir=sweep"])


def begun(*typed):
    """The folders of a sweep's trials, as if each had trained for a while."""
    for trial in (made := trials(*typed)):
        begin(trial.config, trial.folder)
    (made[0].folder.path.parent / ".sweep").write_text("a sweep")
    return [trial.folder.path for trial in made]


@pytest.mark.parametrize(
    ("swept", "alone"),
    [
        ("ppo.ema_steps=0,30", "ppo.ema_steps=0"),
        ("ppo.normalize_obs=false,true", "ppo.normalize_obs=false"),
        ("task=cartpole,reach", "task=cartpole"),
    ],
)
def test_a_trial_has_one_folder_whatever_is_swept_beside_it(tmp_path, monkeypatch, swept, alone):
    monkeypatch.chdir(tmp_path)
    assert len(digests(swept)) == 2 and digests(alone) < digests(swept)


@pytest.mark.slow
def test_a_trial_is_found_by_its_config_whatever_its_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = begun("ppo.symmetry=false,null")
    off, inferred = (path.rename(path.with_name(f"{n}")) for n, path in enumerate(paths))

    def found(*typed):
        return [trial.folder.path for trial in trials(*typed)]

    assert found() == found("ppo.symmetry=true", "ppo.min_std=0.02") == [inferred]
    assert found("ppo.symmetry=false", "total_steps=1e8") == [off]
    assert not any(path.exists() for path in found("seed=1") + found("ppo.min_std=0.3"))
    shutil.rmtree(inferred)
    assert found() != [off]


@pytest.mark.parametrize("key", ["robot.path", "task.scene.box.path"])
@pytest.mark.parametrize("wider", ["seed=0,1", "seed=1", "robot.substeps=3"])
def test_a_sweep_is_not_widened_over_an_edited_model(tmp_path, monkeypatch, key, wider):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dispatch, "run_trials", lambda *_: None)
    text = (TESTS.parent / "tasks/models/cartpole.xml").read_text()
    if key != "robot.path":
        text = '<mujoco><worldbody><body pos="0 3 1"><geom size="0.1"/></body></worldbody></mujoco>'
    (tmp_path / "part.xml").write_text(text)
    (tmp_path / "model.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    command = [*TINY, f"{key}=model.xml"]
    begun(*command)
    (tmp_path / "part.xml").write_text(text.replace("<geom ", '<geom priority="1" '))
    output = refused("-m", *command, wider, "exp_dir=sweep", cwd=tmp_path)
    assert "model.xml has changed" in output and len(list(tmp_path.glob("sweep/[!.]*"))) == 1
    run_sweep(trials(*command), command)  # its own trials have their copies
    begun(*command, "seed=5")  # as with accept_changes=true
    run_sweep(trials(*command, "seed=6"), command)
    assert len(list(tmp_path.glob("sweep/[!.]*"))) == 3


@pytest.mark.slow
def test_a_sweep_is_not_widened_over_an_edited_terrain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["task=walking", "terrain=custom", "terrain.path=map.npy", "ppo.symmetry=false"]
    heights = np.tile(np.linspace(0, 0.1, 80), (80, 1))
    np.save("map.npy", heights)
    begun(*command)
    np.save("map.npy", 2 * heights)
    output = refused("-m", *command, "seed=1", "exp_dir=sweep", cwd=tmp_path)
    assert "map.npy has changed" in output


@pytest.mark.slow
def test_a_sweep_is_not_widened_over_an_edited_clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [
        "task=imitation",
        "task.body=arm",
        "robot=arm",
        "task.clip=a.csv",
        "task.clip_fps=30",
    ]
    joints = plan_of("task=reach")[1].joinpath("scene.xml")
    frames = np.zeros((30, mujoco.MjModel.from_xml_path(str(joints)).nq))
    np.savetxt("a.csv", frames, delimiter=",")
    begun(*command)
    np.savetxt("a.csv", frames + 0.01, delimiter=",")
    assert "a.csv has changed" in refused("-m", *command, "seed=1", "exp_dir=sweep", cwd=tmp_path)


@pytest.mark.slow
def test_a_sweep_is_not_widened_once_its_parent_has_moved_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    newest = max(copy_of_project(tmp_path).glob("checkpoints/*"), key=lambda path: int(path.name))
    begun("init_from=run")
    shutil.rmtree(newest)
    output = refused("-m", "init_from=run", "seed=1", "exp_dir=sweep", cwd=tmp_path)
    assert "the checkpoint of init_from has changed" in output


def test_intervals_are_students():
    assert summarize([1.0, 2.0, 3.0]) == pytest.approx((2, 4.303 / 3**0.5), rel=1e-3)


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
