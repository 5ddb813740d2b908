"""Gymnasium's environments as a task, against stepping them directly."""

import jax
import numpy as np
import pytest
from support import cli, env_of, play, rows_of, status_of

from rlpipe.errors import UserError

gymnasium = pytest.importorskip("gymnasium")


def test_steps_time_outs_and_bounds_are_gymnasiums():
    short = "+task.make.kwargs.max_episode_steps=4"
    env = env_of("task=gymnasium", "task.env=Pendulum-v1", short, worlds=2)
    before, after = play(env, 5, action=0.5)
    assert env.episode_steps == 4 and after.truncated[:, 1].tolist() == [0, 0, 0, 1, 0]
    own = gymnasium.make("Pendulum-v1")
    own.reset()
    cosine, sine, speed = before.obs["actor"][0, 1]
    own.unwrapped.state = np.array([np.arctan2(sine, cosine), speed])
    for step in range(4):
        obs, reward, *_ = own.step(np.float32([1]))  # half of its bound of 2
        np.testing.assert_allclose(after.final_obs["actor"][step, 1], obs, atol=1e-4)
        assert after.reward[step, 1] == pytest.approx(reward, abs=1e-3)
    assert np.abs(after.obs["actor"][3, 1] - obs).max() > 0.01 and not after.terminated.any()
    state = env.reset(jax.random.key(0))
    faulty = env.step(state, np.float32([[np.nan], [0]]))
    assert faulty.truncated.tolist() == [True, False]
    np.testing.assert_array_equal(faulty.obs["actor"][1], faulty.final_obs["actor"][1])


@pytest.mark.parametrize(
    ("name", "message"), [("CartPole-v1", "needs continuous ones"), ("Pendulun-v1", "Pendulum")]
)
def test_an_unfit_environment_is_named(name, message):
    with pytest.raises(UserError, match=message):
        env_of("task=gymnasium", f"task.env={name}")


@pytest.mark.slow
def test_one_that_uses_jax_trains_and_says_that_a_resume_starts_new_episodes(tmp_path):
    command = ["task=gymnasium", "task.env=phys2d/Pendulum-v0", "num_envs=2", "ppo.rollout_steps=8"]
    command += ["+task.make.kwargs.max_episode_steps=10", "eval.episodes=2", "ppo.gamma=0.9"]
    command += ["ppo.minibatches=2", "render=none", "tracking=none", "exp_dir=run"]
    assert "rlpipe play" not in cli(*command, "total_steps=32", cwd=tmp_path)
    assert "episodes start afresh" in cli(*command, "total_steps=64", cwd=tmp_path)
    assert [row["episode/count"] for row in rows_of(tmp_path / "run")] == [0, 2, 0, 2]
    assert status_of(tmp_path / "run")["state"] == "finished"
    assert "phys2d/Pendulum-v0" in (tmp_path / "run/export/README.md").read_text()
