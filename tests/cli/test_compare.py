import csv
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tracked_runs import add_rows, command, finished_run, finished_sweep, new_run, read_only

from rlpipe.config.changes import brief_label, telling_keys
from rlpipe.prepare.trials import Trial
from rlpipe.search.sweep_runner import _name_trials
from rlpipe.tracking.bootstrap import mean_interval
from rlpipe.tracking.comparison import read_curves
from rlpipe.tracking.report import RunReport

pytestmark = pytest.mark.xdist_group("trackers")


def table_in(file):
    with file.open() as lines:
        return list(csv.DictReader(lines))


def test_configs_are_ranked_by_their_mean_final_evaluation(tmp_path):
    scores = {(0.1, 0): 1.0, (0.1, 1): 9.0, (0.2, 0): 6.0, (0.2, 1): 8.0}
    finished_sweep(tmp_path, scores)
    add_rows(new_run(tmp_path / "unscored", {"ppo.lr": 0.05}), 1, 2)
    with (tmp_path / "0.2-0/metrics.jsonl").open("a") as file:
        file.write('[]\n{"step": 999, "episode/return": "high"}\n{"episode/return": 1}\n')
    (tmp_path / "0.1-1/metrics.jsonl").unlink()  # its final evaluation still counts
    lost = finished_run(tmp_path / "lost")
    for file in (lost.config_file, lost.launch_file):
        file.write_text("[")
    assert "Ranked by eval/return, highest first" in command("compare", f"exp_dir={tmp_path}")
    columns = ["rank", "config", "seeds", "finished", "eval/return", "episode/return"]
    assert [[row[key] for key in columns] for row in table_in(tmp_path / "compare.csv")] == [
        ["1", "ppo.lr=0.2", "2", "2", "7.0", "-7.0"],
        ["2", "ppo.lr=0.1", "2", "2", "5.0", "-1.0"],
        ["3", "ppo.lr=0.05", "1", "0", "", "1.0"],
    ]


def test_a_paper_gets_tables_figures_and_the_odds(tmp_path):
    ours, theirs = [2.0, 6.0, 8.0], [1.0, 2.0, 7.0]
    scores = {(lr, s): v for lr, own in ((0.1, ours), (0.2, theirs)) for s, v in enumerate(own)}
    finished_sweep(tmp_path, scores)
    said = command(
        "compare", f"exp_dir={tmp_path}", "compare.curves=perf/steps_per_s", "compare.against=time"
    )
    assert f"ppo.lr=0.1 beats one of ppo.lr=0.2 with a probability of {6.5 / 9:.2f}" in said
    assert (tmp_path / "compare.pdf").read_bytes().startswith(b"%PDF")
    assert "wall time (min)" in (svg := (tmp_path / "compare.svg").read_text())
    assert "perf/steps_per_s" in svg and "episode/return" not in svg
    assert r"5.333 $\pm$ 7.6" in (latex := (tmp_path / "compare.tex").read_text())
    assert (
        r"perf/steps\_per\_s" in latex and "| 5.333 ± 7.6" in (tmp_path / "compare.md").read_text()
    )


def test_one_seed_has_no_interval_and_a_label_stays_text(tmp_path):
    for name, path in (("a", "a|b_$1%.xml"), ("b", "c.xml")):
        finished_run(tmp_path / name, {"robot.keyframe": path})
    assert "One seed has none" in command("compare", f"exp_dir={tmp_path}")
    assert r"a\|b\_\$1%" in (tmp_path / "compare.md").read_text()
    assert r"b\_\$1\%" in (tmp_path / "compare.tex").read_text()
    assert "(one seed)" in (tmp_path / "compare.svg").read_text()


def test_wall_time_leaves_out_the_wait_between_two_starts(tmp_path):
    add_rows(folder := new_run(tmp_path / "run"), 1, 3)
    add_rows(folder, 1000, 1003)
    curve = read_curves(RunReport(folder), against="time")["episode/return"]
    np.testing.assert_allclose(60 * curve.x, 10 * np.arange(7))


def test_the_bootstrap_interval_of_many_seeds_is_the_normal_one():
    seeds = np.random.default_rng(0).normal(size=(100, 3))
    low, high = mean_interval(seeds)
    np.testing.assert_allclose((high - low) / 2, 1.96 * seeds.std(axis=0) / 10, rtol=0.08)


@pytest.mark.slow
def test_a_hundred_configs_fit_a_terminal_and_a_picture(tmp_path):
    long = ("task.rewards.upright.weight", "task.actuation.drop_share", "ppo.lr")
    for number in range(100):
        values = number // 10, number % 10 / 10, 0.001 * (1 + number % 2)
        changes = dict(zip(long, values, strict=True))
        finished_run(tmp_path / str(number), changes, balanced=number / 100)
    lines = command("compare", f"exp_dir={tmp_path}").splitlines()
    assert max(map(len, lines[:102])) <= 120
    assert lines[2].split()[:3] == ["1", "drop_share=0.9", "upright.weight=9"]
    assert len({row["config"] for row in table_in(tmp_path / "compare.csv")}) == 100
    with Image.open(tmp_path / "compare.png") as picture:
        assert picture.height < 500


def test_a_read_only_folder_is_compared_into_another(tmp_path):
    finished_run(tmp_path / "runs/a")
    line = ["env", f"TMPDIR={tmp_path}", *read_only(tmp_path / "runs"), "compare", "exp_dir=runs"]
    output = subprocess.check_output(line, cwd=tmp_path, text=True)
    table = Path(re.search("Table: (.*)", output)[1])
    assert "Read-only" in output and table.with_suffix(".png").exists()
    assert table_in(table)[0]["eval/return"] == "7.0"


def test_a_trials_name_starts_with_what_its_command_swept(tmp_path):
    (tmp_path / ".sweep").write_text("a sweep")

    def sweep(*grid):
        folders = [new_run(tmp_path / repr(changes), changes) for changes in grid]
        _name_trials([Trial(folder.config(), folder, "trial") for folder in folders])
        return folders

    weight = "task.rewards.upright.weight"
    first = sweep(*({weight: value, "seed": seed} for value in (1, 2) for seed in (0, 1)))
    assert RunReport(first[1]).name == "upright.weight=1 seed=1"
    second = sweep({"ppo.lr": 0.1, "name": "fast"}, {"ppo.lr": 0.2, "name": "fast"})
    assert RunReport(first[1]).name == "upright.weight=1 seed=1 lr=0.001"
    assert RunReport(second[0]).name == "lr=0.1 upright.weight=1 seed=0 (fast)"
    third = sweep({"seed": 5, "guards.patience": 1}, {"seed": 5, "guards.patience": 2})
    assert RunReport(third[1]).name.startswith("patience=2 ")
    sweep({"seed": 6})
    assert RunReport(third[1]).name.startswith("patience=2 ")


def test_a_groups_choice_stands_for_the_keys_that_follow_from_it():
    rows = [
        {"ppo.lr": lr, "network.actor._target_": f"a.b.{kind}", "robot.path": f"/{'x' * 50}/{file}"}
        for lr, kind in ((1, "Mlp"), (2, "Gru"))
        for file in ("one.xml", "two.xml")
    ]
    label = brief_label(rows[3], telling_keys(rows))
    assert label == f"network=Gru path=…{'x' * 15}/two.xml"
