"""Failures that show during training, on a real biped's curve and on curves made by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
from tracked_runs import base_config, biped_rows

from rlpipe.config.validate import updated
from rlpipe.diagnose.trend import Trend
from rlpipe.evaluate.task_tests import Outcome
from rlpipe.tasks.walking.verdict import foresee, of_walk

BATCH, DT = 256 * 12, 0.02
COMMAND = {"vx": [-1, 1], "vy": [-0.5, 0.5], "standing": 0.2, "corners": 0.4}  # 0.68 m/s on average
TASK = SimpleNamespace(
    config=SimpleNamespace(episode_s=20),
    commands={"velocity": SimpleNamespace(config=SimpleNamespace(params=COMMAND))},
)


def rows_with(seconds=20.0, rate=1.0, error=0.3, count=400, **more):
    """Each may be a list of values, which are spread evenly over the run."""
    columns = [
        np.interp(np.linspace(0, 1, count), np.linspace(0, 1, np.size(c)), np.atleast_1d(c))
        for c in (seconds, rate, error)
    ]
    return [
        {"step": BATCH * number, "episode/count": BATCH * DT / length, "reward/total": reward}
        | {"termination/tipped": float(length < 20), "task/velocity_error": miss, **more}
        for number, (length, reward, miss) in enumerate(zip(*columns, strict=True), 1)
    ]


def first_warning(rows, changes=None, trial=lambda: None):
    """The problem, and the share of the run at which it shows."""
    sizes = {"total_steps": BATCH * len(rows)}
    config = updated(base_config("task=walking"), sizes | (changes or {}))
    trend = Trend(config.task, config.steps, BATCH, 12, episode_steps=1000, control_dt=DT)
    for row in rows:
        if trend.add(row) and (problem := trend.quitting() or foresee(trend, TASK, trial)):
            return problem, trend.spent
    return None, None


@pytest.mark.parametrize("budget", [1.3e6, 12e6])
def test_a_real_biped_on_its_way_up_gets_no_warning(budget):
    assert first_warning(biped_rows(), {"total_steps": budget}) == (None, None)


def test_episodes_that_shrink_while_each_step_costs_are_ended_on_purpose():
    problem, spent = first_warning(rows_with(seconds=[4, 4, *[0.5] * 9], rate=-3))
    assert problem.cause == "quits" and 0.15 < spent < 0.25 and "4.0 s" in problem.finding
    assert "from -12 to" in problem.finding and "task.min_reward=0" in problem.advice


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (rows_with(seconds=[18, 6, 6], rate=2), {}),
        (rows_with(seconds=[6, 18], rate=-3), {}),
        (rows_with(rate=-3)[:24] + rows_with(seconds=6, rate=-3)[24:], {}),
        (rows_with(seconds=[18, 6, 6], rate=-3), {"task.scores.ended_tipped": "maximize"}),
        (rows_with(seconds=[18, 6, 6], rate=-3), {"task.terminations.tipped.time_out": True}),
        (rows_with(seconds=[18, 6, 6], rate=-3, **{"task/success": 0.9}), {}),
    ],
    ids=["steps pay", "episodes grow", "none has ended yet", "a win", "a time-out", "a success"],
)
def test_other_short_episodes_are_not(rows, changes):
    assert first_warning(rows, changes) == (None, None)


@pytest.mark.parametrize(
    ("curve", "cause"),
    [
        ({"error": 0.68}, "stands_still"),
        ({"seconds": [1, 1.5], "error": 0.9}, "falls"),
        ({"error": [0.7, 0.7, 0.7, 0.7, 0.5, 0.3, 0.3, 0.3, 0.3, 0.3]}, None),
        ({"seconds": [1, 1, 3, 8, 15, 20, 20]}, None),
    ],
)
def test_a_robot_that_stays_down_or_still_is_named_before_half_of_the_run(curve, cause):
    problem, spent = first_warning(rows_with(**curve))
    assert (problem and problem.cause) == cause and (spent or 0) < 0.5


@pytest.mark.parametrize(("swing_s", "slip", "warns"), [(0.06, 0.05, True), (0.2, 0.15, False)])
def test_short_swings_at_half_time_are_a_shuffle_and_slip_may_still_fall(swing_s, slip, warns):
    figures = {"velocity_error": 0.1, "still_error": 0.6, "speed_share": 0.9, "falls": 0}
    figures |= {"swing_s": swing_s, "slip": slip}
    outcome = Outcome(figures, "", of_walk(figures, 4, 0.12, 0.1))
    problem, spent = first_warning(rows_with(), trial=lambda: outcome)
    assert bool(problem) == warns and (spent or 0.5) == pytest.approx(0.5, abs=0.03)
