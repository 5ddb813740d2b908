"""SAC's distributions and targets against independent values, its settings, and whole runs."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import (
    assert_same_run,
    cli,
    config_of,
    incidents_of,
    plan_of,
    quick,
    reward,
    rows_of,
    status_of,
    trainer_of,
)

from rlpipe.config.effect import require_effect
from rlpipe.config.sizing import sized
from rlpipe.diagnose.memory import estimate
from rlpipe.errors import UserError
from rlpipe.learn.replay import Transitions
from rlpipe.learn.sac import networks
from rlpipe.runs import checkpoints
from rlpipe.scene.scene import open_scene

SAC = ["task=cartpole", "algorithm=sac", "num_envs=16", "algorithm.rollout_steps=8"]
SAC += ["network.actor_layers=[32]", "network.critic_layers=[32,32]", "algorithm.batch_size=64"]
QUIET = ["render=none", "tracking=none", "eval.every=0", "eval.episodes=2"]
SHORT = [*SAC, *QUIET, "algorithm.buffer_steps=640", "task.episode_s=1", "algorithm.gamma=0.9"]


def test_the_squashed_gaussian_has_the_density_of_its_samples():
    outputs = jnp.tile(jnp.array([0.4, 0.0]), (50, 1))  # a std of 1
    action, log_prob = map(np.float64, networks.sample_action(outputs, jax.random.key(0)))
    density = stats.norm(0.4).pdf(np.arctanh(action[:, 0])) / (1 - action[:, 0] ** 2)
    np.testing.assert_allclose(np.exp(log_prob), density, rtol=1e-3)


def test_a_projection_shares_each_return_between_its_neighbours():
    returns = jnp.array([[-9, 1, 4.0]])  # the atoms are -5, 0 and 5
    projected = networks.project(jnp.array([[0.2, 0.5, 0.3]]), returns)
    np.testing.assert_allclose(
        projected, [[0.2, 0.5 * 0.8 + 0.3 * 0.2, 0.5 * 0.2 + 0.3 * 0.8]], 1e-6
    )


def test_the_target_bootstraps_from_the_lower_critic_unless_the_episode_terminated():
    sac = trainer_of(*SAC, "algorithm.gamma=0.5", "algorithm.init_alpha=1e-9").algorithm
    obs = dict.fromkeys(("actor", "critic"), jnp.zeros((3, 5)))

    def sure_of(critic, value):
        head = {
            "kernel": 0 * critic["Dense_2"]["kernel"],
            "bias": jnp.zeros(101).at[50 + 10 * value].set(99),
        }
        return critic | {"Dense_2": head}

    def target():
        state = sac.init(jax.random.key(0), obs)
        state = state.replace(target_critics=list(map(sure_of, state.target_critics, (4, 2))))
        rewards, steps = jnp.array([[1, 1, 1], [1, 1, 0], [1, 1, 0.0]]), jnp.array([3, 2, 2])
        batch = Transitions(obs, None, rewards, steps, jnp.array([False, False, True]), obs)
        return sac.target(state, batch, jax.random.key(1))

    means = quick(target)() @ np.linspace(-5, 5, 101)
    np.testing.assert_allclose(means, [1.75 + 2 / 8, 1.5 + 2 / 4, 1.5], atol=1e-4)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_exploration_is_correlated_in_time_and_keeps_its_std(correlation):
    sac = trainer_of(*SAC, f"algorithm.noise_correlation={correlation}").algorithm
    obs = dict.fromkeys(("actor", "critic"), jnp.zeros((4000, 5)))  # gives a mean of 0, a std of 1

    def explore():
        state = sac.init(jax.random.key(0), obs)

        def step(carry, key):
            action, carry, _ = sac.act(state, carry, obs, key)
            return carry, jnp.arctanh(action[:, 0] / sac.max_action)

        return jax.lax.scan(step, jnp.zeros((4000, 1)), jax.random.split(jax.random.key(1), 12))[1]

    *_, before, last = np.asarray(quick(explore)())
    assert last.std() == pytest.approx(1, abs=0.05) and sac.carry_size == 0
    assert np.corrcoef(before, last)[0, 1] == pytest.approx(correlation, abs=0.05)


def test_it_has_its_own_sizes_for_each_device():
    for device, worlds, batch in (("cpu", 64, 256), ("gpu", 1024, 2048)):
        config = sized(
            config_of("task=playground", "task.env=X", "algorithm=sac", f"sizes_for={device}")
        )
        assert (config.worlds, config.algorithm.batch_size) == (worlds, batch)
        assert config.network.critic_layers[0] > config.network.actor_layers[0]
    with pytest.raises(UserError, match=r"Set algorithm\.sizes\.cpu\.num_envs"):
        require_effect(["sizes.cpu.num_envs"], [config_of("algorithm=sac")])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.batch_size=4096", "under 2 batches"),
        ("algorithm.buffer_steps=100", "Set it to 304 or more"),
        ("algorithm.gamma=1", "algorithm.gamma=1: should be less than 1"),
        ("+algorithm.taux=1", "no such key.*tau"),
        ("network=gru", "without memory or images"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(UserError, match=message):
        trainer_of(*SAC, override)


def test_the_memory_estimate_counts_the_buffer_and_proposes_a_smaller_one():
    config, model = plan_of(*SAC, "algorithm.buffer_steps=1000000000")
    need = estimate(open_scene(model, config.environment).model, config.workload)
    assert need.problem and need.buffer > 1e9 * 4 * (5 + 5 + 1) and "replay buffer" in need.report()
    assert need.overrides[0].startswith("algorithm.buffer_steps=")


@pytest.mark.slow
def test_it_resumes_exactly_and_loses_only_the_buffer_if_that_is_damaged(tmp_path):
    command = [*SHORT, "checkpoint.every_s=0", "checkpoint.keep=5"]
    cli(*command, "total_steps=2048", "exp_dir=whole", cwd=tmp_path)
    cli(*command, "total_steps=896", "exp_dir=parts", cwd=tmp_path)
    shutil.copytree(tmp_path / "parts", tmp_path / "damaged")
    assert "starts empty" not in cli(*command, "total_steps=2048", "exp_dir=parts", cwd=tmp_path)
    assert_same_run(whole := tmp_path / "whole", tmp_path / "parts")
    ours, theirs = (
        checkpoints.find(tmp_path / run, "latest").buffer() for run in ("whole", "parts")
    )
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    assert (
        len(list(whole.glob("checkpoints/*/buffer"))) == 2 < len(list(whole.glob("checkpoints/*")))
    )
    assert (whole / "export/policy.onnx").exists()

    max(tmp_path.glob("damaged/checkpoints/896/buffer/**/d/*")).write_bytes(b"")
    output = cli(*command, "total_steps=1024", "exp_dir=damaged", cwd=tmp_path)
    assert "checkpoint of step 896" in output and "starts empty, since this checkpoint's" in output
    cli(*SHORT, "init_from=whole", "total_steps=128", "exp_dir=child", cwd=tmp_path)
    assert not (tmp_path / "child/parent/buffer").exists()


@pytest.mark.slow
def test_it_learns_on_two_devices_through_nans_and_with_a_schedule(tmp_path):
    faults = [
        reward("nan_root"),
        "+task.events.mark={_target_:user_terms.mark,mode:startup,share:0.1}",
    ]
    faults += ["task.rewards.mine.weight=1e-6", "guards.max_bad_share=0.5"]
    plan = "+schedules={algorithm:{lr:{steps:[0,100000],values:[3e-3,1e-3]}}}"
    sizes = ["num_envs=32", "algorithm.batch_size=128", "total_steps=100000", "xla.cpu_devices=2"]
    cli(*SAC, *QUIET, *faults, plan, *sizes, "exp_dir=run", cwd=tmp_path)
    rows, run = rows_of(tmp_path / "run"), tmp_path / "run"
    assert incidents_of(run)[0]["source"] == "task.rewards.mine"
    assert not any(row["guard/rejected_update"] for row in rows)
    assert rows[-1]["schedule/algorithm.lr"] == pytest.approx(1e-3, rel=0.02)
    assert status_of(run)["final_return"] > 2  # hanging still gets about 0.2
    assert "Reproduced" in cli("replay", "exp_dir=run", cwd=tmp_path)
