"""Environments that are not made of terms: a user's own, and MuJoCo Playground's."""

from importlib.util import find_spec

import jax
import numpy as np
import pytest
from support import ROBOTS, TINY, cli, env_of, play, require, rows_of, steps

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
def test_playground_s_worlds_step_with_the_models_that_its_randomiser_draws(monkeypatch):
    require(find_spec("mujoco_playground"), "needs the extra `playground`")
    from mujoco_playground import registry

    def randomizer(model, keys):  # like those of the hands, it builds an environment of its own
        pole = registry.load("CartpoleBalance").mj_model.body("pole_1").id
        factors = jax.vmap(lambda key: jax.random.uniform(key, minval=1, maxval=9))(keys)
        masses = jax.vmap(lambda factor: model.body_mass.at[pole].multiply(factor))(factors)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": masses}), axes

    monkeypatch.setattr(registry, "get_domain_randomizer", lambda name: randomizer)
    shorter = "+task.make.overrides.episode_length=2"
    env = env_of("task=playground", "task.env=CartpoleBalance", shorter, worlds=2)
    before, after = play(env, 3, action=1.0)
    masses = before.worlds.inner.worlds["fields"]["body_mass"]
    assert masses[0, 0, -1] != masses[0, 1, -1] and (masses[0] == masses[2]).all()
    theirs = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    theirs._mjx_model = theirs.mjx_model.replace(body_mass=jax.numpy.asarray(masses[2, 1]))
    state = jax.tree.map(lambda leaf: leaf[2, 1], before.worlds.inner.worlds["state"])
    stepped = jax.jit(theirs.step)(state, np.float32([1]))
    np.testing.assert_allclose(after.final_obs["actor"][2, 1], stepped.obs, atol=1e-5)


@pytest.mark.slow
def test_playground_s_go1_is_randomised_unless_told_not_to():
    require(
        find_spec("mujoco_playground") and ROBOTS.exists(), "needs `playground` and Go1's files"
    )
    from rlpipe.env import playground

    env = env_of("task=playground", "task.env=Go1JoystickFlatTerrain", worlds=2).env
    fields = env._draw_fields(jax.random.split(jax.random.key(0), 64))
    friction = fields["geom_friction"][:, 0, 0]
    assert 0.4 <= friction.min() < 0.5 and 0.9 < friction.max() <= 1 and len(fields) == 6
    plain = playground.make(2, "Go1JoystickFlatTerrain", {}, randomize=False)
    assert plain._draw_fields(jax.random.split(jax.random.key(0))) == {}


@pytest.mark.slow
def test_playground_trains_and_exports(tmp_path):
    require(find_spec("mujoco_playground"), "needs the extra `playground`")
    task = ["task=playground", *TINY[1:], "+task.make.overrides.episode_length=20", steps(2)]
    assert "CartpoleBalance" in cli(*task, "task.env=CartpolBalance", cwd=tmp_path, status=2)
    cli(*task, "task.env=CartpoleBalance", "exp_dir=run", cwd=tmp_path)
    assert len(rows_of(tmp_path / "run")) == 2 and (tmp_path / "run/export/policy.onnx").exists()
