"""The curves of `rlpipe compare`."""

from tracked_runs import finished_run

from rlpipe.tracking.comparison import read_curves
from rlpipe.tracking.report import RunReport


def test_the_result_beside_a_curve_of_evaluations_is_the_final_evaluation(tmp_path):
    run = RunReport(finished_run(tmp_path / "a", score=7.0, iterations=20, **{"eval/return": 1.0}))
    curves = read_curves(run, ["eval/return"])
    assert set(curves["eval/return"].values) == {1.0} and curves["eval/return"].final == 7.0
    assert curves["episode/return"].final == (19 / 2 + 20 / 2) / 2
