"""What `compare`, MLflow and a study rank by, which runs are seeds, and when there is a winner."""

import csv
import shutil

import numpy as np
import pytest
from scipy.stats import ttest_ind
from support import config_of, search_of
from tracked_runs import client_of, command, empty_store, finish_run, finished_run, logged

from rlpipe.config.scores import choose_score, defining_values
from rlpipe.config.validate import updated
from rlpipe.errors import UserError
from rlpipe.runs.files import write_json
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import Record, Study
from rlpipe.search.objective import with_objective
from rlpipe.tracking.ranking import has_significant_lead, rank
from rlpipe.tracking.report import RunReport

pytestmark = pytest.mark.xdist_group("trackers")
WEIGHT = "task.rewards.upright.weight"


def weights_sweep(path, changes=None):
    """The larger weight earns more, and balances worse."""
    path.mkdir(exist_ok=True)
    (path / ".sweep").write_text("a sweep")
    runs = []
    for weight, balanced in ((10, 0.4), (1, 0.8)):
        for seed in range(3):
            values = {WEIGHT: weight, "seed": seed} | (changes or {})
            scores = {"score": weight + seed / 10, "balanced": balanced + seed / 100}
            runs.append(finished_run(path / f"{len(runs)}", values, **scores, **{"x/y": weight}))
            runs[-1].update_status(sweep="5" * 32, name=f"weight={weight} seed={seed}")
    return runs


def compared(path, *typed):
    output = command("compare", f"exp_dir={path}", *typed)
    with (path / "compare.csv").open() as lines:
        return output, list(csv.DictReader(lines))


def ranked(runs, *choice):
    return rank([RunReport(run) for run in runs], *choice)


def started(run, code="a", model="m", number=1):
    (start := run.starts / f"{number:04d}").mkdir(parents=True)
    terms = {"task.rewards.upright": {"target": "lab.upright", "digest": code}}
    write_json(start / "start.json", {"terms": terms, "step": 0, "model": model})
    return run


def test_where_rewards_differ_the_tasks_own_metric_ranks(tmp_path):
    weights_sweep(tmp_path)
    output, rows = compared(tmp_path)
    assert f"Best: {WEIGHT}=1.0\n" in output and "Ranked by eval/balanced, highest" in output
    assert [(row["rank"], float(row["eval/balanced"])) for row in rows] == [
        ("1", pytest.approx(0.81)),
        ("2", pytest.approx(0.41)),
    ]


def test_the_metric_and_its_direction_can_be_named(tmp_path):
    runs = weights_sweep(tmp_path)
    output, rows = compared(tmp_path, "compare.metric=x/y")
    assert f"Best: {WEIGHT}=10.0" in output and [row["x/y"] for row in rows] == ["10.0", "1.0"]
    assert ranked(runs, "eval/balanced", "minimize").winner.label == f"{WEIGHT}=10.0"
    by_return = ranked(runs, "eval/return")
    assert by_return.winner is None and f"depends on {WEIGHT}" in by_return.verdict
    with pytest.raises(UserError, match="Did you mean eval/balanced"):
        compared(tmp_path, "compare.metric=eval/balance")
    own = weights_sweep(
        tmp_path / "own", {"compare.metric": "x/y", "compare.direction": "minimize"}
    )
    assert ranked(own).score == ("x/y", "minimize")


def test_without_a_metric_of_its_own_a_task_is_not_ranked_by_unequal_rewards(tmp_path):
    weights_sweep(tmp_path, {"task.scores": {}})
    output, rows = compared(tmp_path)
    assert "Best" not in output and "Not ranked" in output and "compare.metric" in output
    assert [row["rank"] for row in rows] == ["", ""]


@pytest.mark.parametrize(
    ("task", "metric", "direction"),
    [
        ("cartpole_blind", "balanced", "maximize"),
        ("walking_blind", "velocity_error", "minimize"),
        ("reach", "final_distance", "minimize"),
        ("sumo", "ended_won", "maximize"),
        *((task, "success", "maximize") for task in ("getup", "lift", "push", "imitation")),
    ],
)
def test_each_task_has_a_metric_of_its_own(task, metric, direction):
    config = config_of(f"task={task}", *(["task.clip=x.npz"] if task == "imitation" else []))
    weight = f"task.rewards.{next(iter(config.task.rewards))}.weight"
    configs = [config, updated(config, {weight: 7})]
    rows = list(map(defining_values, configs))
    assert choose_score("auto", "auto", configs, rows) == (f"eval/{metric}", direction)
    assert choose_score("auto", "auto", configs[:1], rows[:1]) == ("eval/return", "maximize")


def test_a_winner_is_one_that_welchs_test_finds():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        first, second = rng.normal(2, 1, rng.integers(2, 6)), rng.normal(0, 0.5, 3)
        test = ttest_ind(first, second, equal_var=False)
        verdicts.append(test.pvalue < 0.05 and test.statistic > 0)
        assert (
            has_significant_lead([first, second], 1)
            == has_significant_lead([-first, -second], -1)
            == verdicts[-1]
        )
    assert 20 < sum(verdicts) < 80
    assert not has_significant_lead([[9], [1, 1]], 1) and not has_significant_lead(
        [[1, 1], [1, 1]], 1
    )
    assert not has_significant_lead(
        [[9, 9.1], [8, 8.1], [-5, 15]], 1
    )  # the third may be better yet


def test_runs_with_other_code_or_another_model_are_no_seeds_of_each_other(tmp_path):
    def run(seed, score=1.0, balanced=0.9, **start):
        return started(
            finished_run(tmp_path / str(seed), {"seed": seed}, score, balanced=balanced), **start
        )

    same, model = [run(0), run(1)], run(2, model="n")
    assert [len(group.runs) for group in ranked([*same, model]).groups] == [2, 1]
    assert ranked([*same, model]).metric == "eval/return"
    assert (
        len(ranked([*same, started(run(3, code="b"), number=2)]).groups) == 2
    )  # it changed midway
    ranking = ranked([run(4, 9.0, 0.1, code="b"), run(5, 9.0, 0.2, code="b"), *same])
    assert [report.config.seed for report in ranking.groups[0].runs] == [0, 1]
    assert "the code of task.rewards.upright" in ranking.basis
    assert ranking.groups[0].label.startswith("code(task.rewards.upright)=")


def test_a_copied_folder_counts_once(tmp_path):
    runs = [finished_run(tmp_path / f"run{seed}", {"seed": seed}, 4.0 * seed) for seed in (0, 1)]
    for name in ("backup", "adopted"):
        shutil.copytree(runs[1].path, tmp_path / name)
    RunFolder(tmp_path / "adopted").adopt()
    output, (row,) = compared(tmp_path)
    assert (row["seeds"], row["eval/return"]) == ("2", "2.0")
    assert f"Leaving out {tmp_path / 'backup'}: it has the config and the seed of" in output


@pytest.mark.slow
def test_mlflow_names_the_same_winner_and_none_within_the_noise(tmp_path):
    runs, store = weights_sweep(tmp_path / "sweep"), empty_store(tmp_path / "mlflow.db")

    def parent_tags():
        command("sync", f"exp_dir={tmp_path / 'sweep'}", f"tracking.uri={store}")
        client = client_of(store)
        return client.get_run(logged(client, runs[0]).data.tags["mlflow.parentRunId"]).data.tags

    tags = parent_tags()
    assert tags["best"] == f"{WEIGHT}=1.0: 0.81 ± 0.025"
    assert tags["best_trial"] == "weight=1 seed=2: 0.82"
    finish_run(runs[0], 4, 10.0, balanced=1.0)
    tags = parent_tags()
    assert not {"best", "best_trial"} & tags.keys() and "No winner" in tags["mlflow.note.content"]


def test_a_study_over_rewards_goes_by_the_tasks_own_metric(tmp_path):
    def objective(key, changes=None, begun=None):
        points = [updated(config, {key: value} | (changes or {})) for value in (0.1, 0.2)]
        search = with_objective(points, begun)
        return search.metric, search.direction

    config, weight = config_of("task=walking"), "task.rewards.tilt.weight"
    assert objective("ppo.lr") == ("eval/return", "maximize")
    assert objective(weight) == ("eval/velocity_error", "minimize")
    assert objective("ppo.lr", {"search.metric": "eval/yaw_error"})[1] == "minimize"
    with pytest.raises(UserError, match=r"Set search\.metric"):
        objective(weight, {"task.scores": {}})

    stored = Study(tmp_path, Record(search=search_of(), space={}, reference={}, values={}))
    trial = finished_run(stored.folder(0).path)
    trial.update_status(trial={"number": 0, "seed": 0, "params": {}}, reports={"1": 2.0})
    assert objective(weight, begun=stored) == ("eval/return", "maximize")


def test_a_stored_study_over_rewards_is_not_compared_by_return(tmp_path):
    weights_sweep(tmp_path)
    Study(tmp_path, Record(search=search_of(), space={}, reference={}, values={})).save()
    assert f"Best: {WEIGHT}=1.0\n" in compared(tmp_path)[0]
