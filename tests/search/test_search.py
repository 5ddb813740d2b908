import os
import signal

import psutil
import pytest
import yaml
from begun_runs import begin
from support import (
    SMALL,
    TESTS,
    assert_same_run,
    cli,
    config_of,
    finish,
    mlflow_at,
    rows_of,
    search_of,
    start,
    status_of,
    steps,
    wait_for,
)

from rlpipe.cli.main import run as command
from rlpipe.config.overrides import split_space, value_of
from rlpipe.errors import UserError
from rlpipe.runs.folder import Origin
from rlpipe.runs.study import Record, Study
from rlpipe.search import optimizer
from rlpipe.search.study_record import open_study, record_at
from rlpipe.search.study_runner import StudyRunner

LR = "ppo.lr=tag(log,interval(1e-5,1e-2))"
# A constant reward of the size `value` decides which trial is best.
BONUS = "+task.rewards.x={_target_:user_terms.constant,weight:1,value:0}"


def study_in(path, *typed, **search):
    record = Record(
        search=search_of(**search),
        space=split_space(list(typed))[1],
        reference={},
        values={},
    )
    return Study(path, record)


def note(study, number, params, state=None, value=None, reports=(), seed=0):
    folder = study.folder(number, seed)
    folder.path.mkdir(exist_ok=True)
    folder.adopt()
    trial = {"number": number, "seed": seed, "params": params}
    outcome = state and {"state": state, "value": value, "step": 10}
    folder.update_status(trial=trial, outcome=outcome, reports=dict(enumerate(reports, 1)))


def test_hydras_grammar_spans_the_space():
    typed = [LR, "a=range(2,9,3)", "+b=range(0,1,0.25)", "c=int(interval(1,4))", "seed=3"]
    fixed, space = split_space([*typed, "network=glob(*)", "d=choice([1,2],[3])", "e=x,y"])
    assert fixed == ["seed=3"] and space["b"].prefix == "+"
    assert {key: (axis.at(0), axis.at(1), axis.size) for key, axis in space.items()} == {
        "ppo.lr": (1e-5, 1e-2, float("inf")),
        **{"a": (2, 8, 3), "b": (0, 0.75, 4), "c": (1, 4, 4), "network": ("gru", "mlp", 2)},
        **{"d": ("[1,2]", "[3]", 2), "e": ("x", "y", 2)},
    }
    assert space["ppo.lr"].at(0.5) == 0.0003162 and isinstance(space["c"].at(0.4), int)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (["-m", LR], "Add -m search=optuna"),
        (["search=optuna"], "needs -m"),
        (["-m", "search=optuna"], "needs a space"),
        (["-m", "search=optuna", "ppo.lrr=interval(1,2)"], "no such key"),
        (["-m", "search=optuna", "ppo.lr=tag(log,interval(0,1))"], "above zero"),
        (["-m", "search=optuna", "ppo.lr=interval(2,1)"], "low end first"),
        (["-m", "search=optuna", "ppo.epochs=2,4"], "only 2 points"),
        (["-m", "search=optuna", "launcher.cpus=range(1,99)"], "cannot be searched"),
        (["-m", "search=optuna", LR, "search.pruner=meidan"], "median"),
        (["-m", "search=optuna", LR, "robot.path=gone.xml"], "gone.xml"),
        (["-m", "search=optuna", LR, "search.sampler_args.colour=1"], "colour"),
    ],
)
def test_a_bad_study_is_refused_and_leaves_nothing(tmp_path, monkeypatch, typed, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=words):
        command(["task=cartpole", *typed])
    assert not list(tmp_path.iterdir())


def test_paths_can_be_chosen_from():
    for typed in ("choice(a b.xml, c/d.xml)", "choice('a b.xml','c/d.xml')", "a b.xml,c/d.xml"):
        for key in ("robot.path", "task.scene.object.path"):
            choices = split_space([f"{key}={typed}"])[1][key].choices
            assert [value_of(f"{key}={choice}") for choice in choices] == ["a b.xml", "c/d.xml"]


def test_a_study_goes_on_only_with_its_sizes_model_and_code(tmp_path, monkeypatch):
    model, terms, path = tmp_path / "pole.xml", tmp_path / "study_terms.py", tmp_path / "study"
    model.write_text((TESTS.parent / "tasks/models/cartpole.xml").read_text())
    terms.write_text("def one(state, cap):\n    return 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    path.mkdir()

    def config(*more):
        term = "+task.rewards.x={_target_:study_terms.one,weight:1,cap:inf}"
        return config_of("task=cartpole", f"robot.path={model}", term, *more)

    def opened(*more, accept=False):
        def compose(_):
            return config(*more), Origin()

        record = record_at(search_of(), split_space([LR])[1], {}, compose)
        return open_study(path, record, compose, accept)

    def add_trial(study, number):
        note(study, number, {"ppo.lr": 1e-3}, "finished", 1.0)
        begin(config(), study.folder(number))

    add_trial(opened(), 0)
    assert len(opened().trials()) == 1
    with pytest.raises(UserError, match=r"total_steps: \d+ -> 5000"):
        opened("sizes.cpu.total_steps=5000")
    terms.write_text("def one(state, cap):\n    return 2.0\n")
    with pytest.raises(UserError, match=r"began, the code of task\.rewards\.x .* has changed"):
        opened()
    add_trial(opened(accept=True), 1)
    launch = StudyRunner(opened(), config(), lambda _: (config(), Origin()))
    model.write_text(model.read_text().replace("<worldbody>", '<worldbody><site name="new"/>'))
    with pytest.raises(UserError, match=r"began, the model, clip or policy from .*pole\.xml has"):
        opened()
    with pytest.raises(UserError, match=r"pole\.xml has changed"):  # while the study is running
        launch.run()
    assert len(launch.study.trials()) == 2


@pytest.mark.filterwarnings("ignore:QMCSampler is experimental")
def test_a_sampler_that_counts_its_points_goes_on_with_its_sequence(tmp_path):
    study = study_in(tmp_path, "x=interval(0,1)", sampler="optuna.samplers.QMCSampler")
    for number in range(17):
        note(study, number, optimizer.propose(study.record, study.trials(), number), "finished", 0)
    tried = sorted(trial.params["x"] for trial in study.trials()[1:])
    assert tried == pytest.approx([n / 16 for n in range(16)], abs=1e-3)


def test_the_sampler_leaves_failures_and_closes_in_without_repeating_itself(tmp_path):
    study = study_in(tmp_path, "x=range(0,100)", direction="minimize")
    for number in range(30):
        params = optimizer.propose(study.record, trials := study.trials(), number)
        assert number % 10 or params == optimizer.propose(study.record, trials, number)
        note(
            study,
            number,
            params,
            "failed" if params["x"] < 40 else "finished",
            abs(params["x"] - 70),
        )
    tried = [trial.params["x"] for trial in study.trials()]
    assert len(set(tried)) == 30 and sum(x < 40 for x in tried[10:]) <= 4
    assert study.winner(study.trials()).value <= 1


@pytest.mark.parametrize("pruner", ["halving", "median", "none"])
@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_only_a_trial_that_is_behind_is_pruned(tmp_path, pruner, direction, sign):
    study = study_in(tmp_path, "x=range(0,100)", pruner=pruner, direction=direction)
    for number in range(6):
        note(study, number, {"x": number}, "finished", sign * number, [sign * number] * 9)
    for score, behind in ((-1, True), (9, False)):
        note(study, 6, {"x": 6}, reports=[sign * score] * 2)
        assert optimizer.should_prune(study.record, study.trials(), 6) == (
            behind and pruner != "none"
        )


def test_a_trial_is_the_mean_of_its_seeds_which_wait_for_the_first(tmp_path):
    study, left = study_in(tmp_path, "x=1,2", seeds=3), []
    for seed, state, value in (
        (0, None, None),
        (0, "finished", 1),
        (2, "finished", 2),
        (1, "finished", 6),
    ):
        note(study, 0, {"x": "1"}, state, value, seed=seed)
        left.append(study.trials()[0].seeds_to_run())
    assert left == [[0], [1, 2], [1], []] and study.winner(study.trials()).value == 3


def processes_in(path):
    return [
        p
        for p in psutil.process_iter(["cmdline"])
        if str(path) in " ".join(p.info["cmdline"] or [])
    ]


@pytest.mark.slow
def test_a_study_that_is_killed_again_and_again_ends_with_exactly_its_trials(tmp_path):
    space = [BONUS, "task.rewards.x.value=choice(1e30,10,20,30)", "search.sampler=random"]
    typed = ["-m", *SMALL, "search=optuna", *space, steps(60), "checkpoint.every_s=0.2"]
    typed += [
        "exp_dir=a study",
        "search.metric=reward/total",
        "search.direction=minimize",
        "search.checks=4",
    ]
    typed += ["search.pruner_args.min_resource=1", "search.pruner_args.reduction_factor=4"]
    quiet, path = [*typed, "tracking=none", "search.trials=3"], tmp_path / "a study"
    assert "reward/total" in cli(*quiet, "search.metric=reward/totl", cwd=tmp_path, status=2)

    launcher = start(*quiet, "launcher.parallel=2", cwd=tmp_path)
    worker = wait_for(lambda: status_of(path / "trial-001").get("worker_pid"), "the second trial")
    assert "Another launcher" in cli(*quiet, cwd=tmp_path, status=2)
    os.kill(psutil.Process(worker).ppid(), signal.SIGKILL)
    wait_for(lambda: status_of(path / "trial-002").get("worker_pid"), "the third trial")
    launcher.kill()
    assert "changes task.rewards.x.value" in finish(launcher, -9)
    wait_for(lambda: not processes_in(path), "the trials to die with their launcher", 20)
    begun = [trial.params for trial in Study.at(path).trials()]

    refusal = cli(*quiet, "task.rewards.x.value=1,2,3", "ppo.epochs=3", cwd=tmp_path, status=2)
    assert "task.rewards.x.value: choice(10,1e+30,20,30) -> choice(1,2,3)" in refusal
    assert "ppo.epochs: 2 -> 3" in cli(*quiet, "ppo.epochs=3", cwd=tmp_path, status=2)
    output = cli(*typed, "search.trials=4", cwd=tmp_path)
    trials = Study.at(path).trials()
    by_value = {trial.params["task.rewards.x.value"]: trial for trial in trials}
    assert [trial.params for trial in trials[:3]] == begun and len(by_value) == 4, output
    assert (by_value["1e+30"].state, by_value["10"].state) == ("failed", "finished"), output
    assert not processes_in(path) and len(list(path.glob("trial-*"))) == 4
    client = mlflow_at(tmp_path / "outputs/mlflow.db")
    logged = client.search_runs([client.get_experiment_by_name("rlpipe").experiment_id])
    (parent,) = [run for run in logged if "mlflow.parentRunId" not in run.data.tags]
    assert parent.data.tags["best"].startswith(by_value["10"].name) and len(logged) == 5

    pruned = next(trial for trial in trials if trial.state == "pruned").runs[0][0].path
    assert status_of(pruned)["state"] == "pruned" and len(rows_of(pruned)) in (15, 30, 45)
    assert "Resuming" in cli(f"exp_dir={pruned}", "tracking=none", cwd=tmp_path)
    assert len(rows_of(pruned)) == 60
    assert [t.state for t in Study.at(path).trials()] == [trial.state for trial in trials]
    assert "Best: " in cli("status", "exp_dir=a study", cwd=tmp_path)
    assert "importance" in cli("compare", "exp_dir=a study", cwd=tmp_path)
    assert (path / "study.png").exists()
    assert yaml.safe_load((path / "best.yaml").read_text())["exp_dir"] is None
    cli(
        "--config-dir",
        path,
        "--config-name",
        "best",
        "exp_dir=again",
        "tracking=none",
        cwd=tmp_path,
    )
    assert_same_run(tmp_path / "again", by_value["10"].runs[0][0].path)
