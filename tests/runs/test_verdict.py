"""What the figures of the tests mean, and where a run's verdict shows."""

import csv

import pytest
from tracked_runs import BATCH, add_rows, client_of, command, empty_store, logged, new_run

from rlpipe.evaluate.task_tests import Outcome, judged, too_few_successes
from rlpipe.launch.summary import summarize
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.verdict import brief_verdict
from rlpipe.tasks.walking.verdict import of_stand, of_swerve, of_walk

pytestmark = pytest.mark.xdist_group("trackers")
GAIT = {"velocity_error": 0.07, "still_error": 0.6, "speed_share": 0.95, "falls": 0}
GAIT |= {"swing_s": 0.12, "slip": 0.04}
STILL = {"velocity_error": 0.58, "speed_share": 0.05, "swing_s": 0}


def record_of(walk, swerve_falls=2, **stand):
    stand = {"footsteps": 2, "drift": 0.05, "falls": 0} | stand
    return judged(
        {
            "walk": Outcome(GAIT | walk, "the figures", of_walk(GAIT | walk, 16, 0.12, 0.1)),
            "swerve": Outcome({}, "", of_swerve(swerve_falls, 32, 1 / 16)),
            "stand": Outcome({}, "", of_stand(stand, 8, 2, 0.06)),
            "stairs": "it has no stairs",
        }
    )


def judged_run(path, seed, walk):
    add_rows(folder := new_run(path, {"seed": seed}), 1, 1)
    record = {"format": 1, "step": BATCH, "episodes": 2, "return": 7.0, "velocity_error": 0.18}
    save_evaluation(folder, record := record | record_of(walk))
    folder.update_status(state="finished", step=BATCH, final_return=7.0, verdict=record["verdict"])
    return folder


@pytest.mark.parametrize(
    ("record", "verdict"),
    [
        (record_of({}), "passed"),
        (record_of({"velocity_error": 0.1, "still_error": 0.12}), "passed"),  # narrow commands
        (record_of(STILL), "failed: stands_still"),
        (record_of({"velocity_error": 0.4, "speed_share": 0.5}), "failed: lags"),
        (record_of({"swing_s": 0.1}), "failed: shuffles"),
        (record_of({"slip": 0.11}, swerve_falls=9), "failed: shuffles"),
        (record_of(STILL | {"falls": 16}), "failed: falls"),
        (record_of({"falls": 1}, swerve_falls=3), "weak: falls, falls_in_swerves"),
        (record_of({}, footsteps=3), "weak: restless"),
        (record_of({}, drift=0.07), "weak: restless"),
        (judged({"walk": "left out"}), ""),
    ],
)
def test_a_gaits_verdict_names_its_cause(record, verdict):
    assert brief_verdict(record) == verdict


def test_few_successes_are_a_weakness_and_fewer_a_failure():
    found = [too_few_successes(share, "lifts", "", 0.9) for share in (0.9, 0.6, 0.4)]
    assert [[problem.fatal for problem in problems] for problems in found] == [[], [False], [True]]


def test_the_last_lines_say_why_a_policy_failed_and_keep_the_two_errors_apart(tmp_path):
    lines = summarize(judged_run(tmp_path / "still", 0, STILL)).strip().splitlines()
    assert "FAILED" in lines[0] and "eval/velocity_error 0.18" in lines[1]
    assert "  walk:   the figures" in lines and "  stairs: left out: it has no stairs" in lines
    assert "stands still" in lines[-2] and "0.58 m/s" in lines[-2] and "Try:" in lines[-1]
    assert summarize(judged_run(tmp_path / "good", 0, {})).endswith("Verdict: passed.")


def test_status_compare_and_mlflow_show_it(tmp_path):
    still, _ = judged_run(tmp_path / "r/still", 0, STILL), judged_run(tmp_path / "r/good", 1, {})
    table = command("status", f"exp_dir={tmp_path / 'r'}")
    assert "failed: stands_still" in table and "passed" in table
    assert "still failed: stands_still" in command("compare", f"exp_dir={tmp_path / 'r'}")
    (row,) = csv.DictReader((tmp_path / "r/compare.csv").read_text().splitlines())
    assert float(row["eval/tests/walk/velocity_error"]) == pytest.approx((0.58 + 0.07) / 2)
    store = empty_store(tmp_path / "mlflow.db")
    command("sync", f"exp_dir={still.path}", "tracking=mlflow", f"tracking.uri={store}")
    data = logged(client_of(store), still).data
    assert data.tags["rlpipe.verdict"] == "failed: stands_still"
    assert data.metrics["eval/tests/walk/velocity_error"] == 0.58


@pytest.mark.parametrize("damage", [3, [], {"result": "failed"}, {"result": 1, "problems": [2]}])
def test_a_damaged_verdict_is_none(tmp_path, damage):
    folder = judged_run(tmp_path / "run", 0, {})
    record = {"step": BATCH, "episodes": 2, "return": 7.0, "tests": damage, "verdict": damage}
    save_evaluation(folder, record)
    folder.update_status(verdict=damage)
    assert "Verdict" not in summarize(folder)
    assert "verdict" not in command("status", f"exp_dir={folder.path}")
