"""Environments that are not made of terms: a user's own, and MuJoCo Playground's."""

from importlib.util import find_spec

import jax
import numpy as np
import pytest
from support import TINY, cli, env_of, play, require, rows_of, steps

from rlpipe.errors import UserError


def own(**params):
    listed = "".join(f",{key}:{value}" for key, value in params.items())
    return env_of("task=custom", f"+task.make={{_target_:user_terms.Counter{listed}}}")


def test_episodes_are_counted():
    after = play(own(), 7)[1]
    assert after.truncated[:, 0].tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert after.info.episode_length[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert after.info.episode_return[:, 0].tolist() == [1, 3, 6, 1, 3, 6, 1]
    assert after.final_obs["actor"][2, 0] == 3 and after.obs["actor"][2, 0] == 0


def test_a_world_with_a_nan_is_named_and_reset_alone():
    env = own(nan_at=2)
    after = play(env, 3)[1]
    fault = jax.tree.map(lambda leaf: leaf[1], after.info.fault)
    assert fault.found.tolist() == [True, False, False, False]
    assert env.names.quantities[fault.quantity[0]] == "task.rewards.total"
    assert after.obs["actor"][1, :, 0].tolist() == [0, 2, 2, 2] and np.isfinite(after.reward).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    [("flat_obs", "dict of named groups"), ("no_axis", "first axis"), ("grows", "same shapes")],
)
def test_a_breach_of_the_protocol_is_named(fault, message):
    with pytest.raises(UserError, match=message):
        play(own(fault=fault), 1)


@pytest.mark.slow
def test_playground_keeps_its_rewards_and_gets_fresh_resets():
    require(find_spec("mujoco_playground"), "needs the extra `playground`")
    shorter = "+task.make.overrides.episode_length=3"
    env = env_of("task=playground", "task.env=CartpoleBalance", shorter, worlds=2)
    before, after = play(env, 6, action=0.5)
    assert after.truncated[:, 0].tolist() == [0, 0, 1, 0, 0, 1] and not after.terminated.any()
    starts = before.obs["actor"][0], after.obs["actor"][2], after.obs["actor"][5]
    assert len(np.unique(np.vstack(starts), axis=0)) == 6
    theirs = jax.tree.map(lambda leaf: leaf[2, 0], before.worlds.inner.worlds["state"])
    theirs = jax.jit(env.env.env.step)(theirs, np.float32([0.5]))
    np.testing.assert_allclose(after.reward[2, 0], theirs.reward, rtol=1e-5)
    np.testing.assert_allclose(after.final_obs["actor"][2, 0], theirs.obs, atol=1e-5)


@pytest.mark.slow
def test_a_nested_override_of_playground_keeps_its_siblings():
    require(find_spec("mujoco_playground"), "needs the extra `playground`")
    from rlpipe.env import playground

    changed, usual = (
        playground.make(1, "CartpoleBalance", overrides).env._config.vision_config.to_dict()
        for overrides in ({"vision_config": {"nworld": 3}}, {})
    )
    assert len(usual) > 1 and changed == usual | {"nworld": 3}


@pytest.mark.slow
def test_playground_trains_and_exports(tmp_path):
    require(find_spec("mujoco_playground"), "needs the extra `playground`")
    task = ["task=playground", *TINY[1:], "+task.make.overrides.episode_length=20", steps(2)]
    assert "CartpoleBalance" in cli(*task, "task.env=CartpolBalance", cwd=tmp_path, status=2)
    cli(*task, "task.env=CartpoleBalance", "exp_dir=run", cwd=tmp_path)
    assert len(rows_of(tmp_path / "run")) == 2 and (tmp_path / "run/export/policy.onnx").exists()
