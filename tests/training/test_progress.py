import math
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest

from rlpipe.env.protocol import Names
from rlpipe.tracking.plots import learning_curve, moving_average
from rlpipe.training.progress import Progress


def test_the_return_is_steady_although_worlds_time_out_together(capsys):
    env = SimpleNamespace(episode_steps=400, names=Names([], [], [], ["velocity_error"]))
    progress = Progress(env, 0, 1, rollout_steps=20, bar=False)  # past its end, each row is shown
    for number in range(1, 61):
        # In each 20 iterations, 90 episodes time out together, and 10 fail one by one.
        count, value = (90, 10.0) if number % 20 == 0 else (1, 0.0) if number % 2 else (0, math.nan)
        row = {"step": number, "episode/count": count, "episode/return": value}
        row["episode/length"] = 100 + 30 * value
        metrics = {"task/a_first_by_name": 5, "task/velocity_error": number % 2}
        progress.show(row | metrics | {"perf/steps_per_s": 100})
    shown = re.findall(
        r"return (\S+)  length (\S+)  task/velocity_error (\S+)", capsys.readouterr().out
    )
    assert shown[19:] == [("9", "370", "0.5")] * 41


def test_the_moving_average_is_the_mean_of_its_window():
    values = np.random.default_rng(0).normal(size=50)
    expected = [values[max(0, i - 3) : i + 4].mean() for i in range(50)]
    assert moving_average(values, 3) == pytest.approx(expected)


def test_a_long_runs_curve_takes_hardly_longer_than_a_short_ones(tmp_path):
    noise, seconds = np.random.default_rng(0).normal(size=100_000).tolist(), []
    for count in (100, 100_000):
        rows = [{"step": n, "episode/return": noise[n]} for n in range(count)]
        began = time.process_time()
        learning_curve(rows, tmp_path / "curve.png")
        seconds.append(time.process_time() - began)
    assert seconds[1] < 10 * seconds[0]
