import numpy as np

from rlpipe.ppo.advantages import gae, standardize, successor_values


def advantages(terminated, done, valid=(1, 1, 1), reward=(1, 2, 3)):
    columns = [np.array(values, float)[:, None] for values in (reward, (10, 20, 30), (20, 50, 40))]
    flags = [np.array(values, bool)[:, None] for values in (terminated, done, valid)]
    return np.ravel(gae(*columns, *flags, gamma=0.5, gae_lambda=0.5)).tolist()


# The errors are 1 + 0.5 * 20 - 10 = 1, then 2 + 0.5 * 50 - 20 = 7, then 3 + 0.5 * 40 - 30 = -7.


def test_within_an_episode():
    assert advantages((0, 0, 0), (0, 0, 0)) == [1 + 5.25 / 4, 7 - 7 / 4, -7]


def test_a_time_out_bootstraps_from_the_final_observation():
    assert advantages((0, 0, 0), (0, 1, 0)) == [1 + 7 / 4, 7, -7]


def test_a_termination_does_not_bootstrap():
    assert advantages((0, 1, 0), (0, 1, 0)) == [1 - 18 / 4, 2 - 20, -7]


def test_a_faulty_step_reaches_no_other():
    assert advantages((0, 0, 0), (0, 1, 0), (1, 0, 1), (1, np.nan, 3)) == [1, 0, -7]


def test_equal_advantages_become_zeros():
    assert not standardize(np.full(8, 3.0), np.ones(8, bool)).any()


def test_the_critic_sees_only_time_outs_and_the_last_step_a_second_time():
    value, final_obs = np.arange(8.0).reshape(4, 2), 100 + np.arange(8.0).reshape(4, 2, 1)
    truncated = np.array([[1, 0], [0, 0], [1, 0], [0, 1]], bool)
    found = successor_values(value, lambda obs: -obs[:, 0], final_obs, truncated)
    assert found.tolist() == [[-100, 3], [4, 5], [-104, 7], [-106, -107]]
