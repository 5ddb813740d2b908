import numpy as np
import pytest
from tracked_runs import biped_rows

from rlpipe.diagnose.collapse import find_drop, what_moved


def rows_with(returns, **others):
    columns = {
        "episode/return": returns,
        "reward/total": returns,
        **{key.replace("_", "/", 1): v for key, v in others.items()},
    }
    return [
        {"step": i, "episode/count": 12, **{k: v[i] for k, v in columns.items()}}
        for i in range(len(returns))
    ]


@pytest.mark.parametrize(("low", "high"), [(0, 100), (-1000, -100), (-5, 5)])
def test_noisy_learning_is_no_collapse_but_losing_it_is(low, high):
    noise = np.random.default_rng(0).normal(0, 0.05 * (high - low), 100)
    returns = np.append(np.linspace(low, high, 90), [low] * 10) + noise
    drops = [
        find_drop(rows_with(returns[:end]), returns[:end].min(), 0.5, 12) for end in range(1, 101)
    ]
    assert not any(drops[:90]) and drops[93]


def test_a_wave_of_short_episodes_is_a_collapse_only_if_they_have_become_frequent():
    returns, timed_out = np.repeat([100, 30], 20), np.repeat([1, 0], 20)
    rows = rows_with(returns, reward_total=np.full(40, 5), termination_time_out=timed_out)
    assert find_drop(rows, 0, 0.5, full_episodes=3)
    assert not find_drop(rows, 0, 0.5, full_episodes=24)


def test_the_swings_of_a_bipeds_return_are_no_collapse_but_its_relapse_is():
    """From iteration 130 to 156 its return falls from 30 to 12, and by 364 from 79 to 43."""
    rows = biped_rows()
    lowest = min(row["episode/return"] for row in rows)
    assert not any(find_drop(rows[84:end][-208:], lowest, 0.3, 3.072) for end in range(90, 400, 2))
    relapse = [row | {"step": rows[-1]["step"] + row["step"]} for row in rows[12:18]]
    drop = find_drop(rows[200:] + relapse, lowest, 0.5, 3.072)
    assert drop.now < 0 < 40 < drop.peak and drop.peak_step <= rows[-1]["step"]


@pytest.mark.parametrize(("rate_after", "collapses"), [(-4, False), (-8, True)])
def test_longer_episodes_that_cost_return_are_no_collapse_if_each_step_costs_less(
    rate_after, collapses
):
    """Episodes grow from 1 s to 10 s: a robot learns to stand, or a policy misses its goal."""
    seconds, rates = np.repeat([1, 10], 20), np.repeat([-8, rate_after], 20)
    counts = {"episode_count": 240 / seconds, "termination_time_out": np.zeros(40)}
    rows = rows_with(seconds * rates, reward_total=rates, **counts)
    assert bool(find_drop(rows, min(seconds * rates), 0.5, 12)) == collapses


def test_what_moved_first_is_named_first():
    def jump(at):
        return np.where(np.arange(30) < at, 1.0, 9.0)

    rows = rows_with(
        np.ones(30), ppo_kl=jump(22), reward_slip=jump(20), loss_value=np.linspace(1, 2, 30)
    )
    assert [move.key for move in what_moved(rows, 10, ["ppo/", "loss/"])] == [
        "reward/slip",
        "ppo/kl",
    ]
