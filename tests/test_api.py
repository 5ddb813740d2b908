"""The Python API, used as a script or a notebook would."""

import contextlib
import functools
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import psutil
import pytest
from support import TINY, rows_of, status_of, steps, wait_for, wait_for_rows

import rlpipe
from rlpipe.errors import UserError
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("api")
SHORT = ("task=cartpole", "num_envs=3", "task.episode_s=0.12")


@functools.cache
def short_env():
    return rlpipe.make_env(*SHORT)


def test_importing_is_light():
    script = "import rlpipe, sys; assert not {'jax', 'mujoco', 'hydra'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_worlds_that_end_are_reset_in_the_same_step():
    env = short_env()
    state, step = env.reset(jax.random.key(0)), jax.jit(env.step)
    assert (env.num_envs, env.action_size, state.obs["actor"].shape) == (3, 1, (3, 5))
    for clock in (1, 2, 3):
        state = step(state, jnp.ones((3, 1)))
        assert state.truncated.tolist() == [clock == 3] * 3 and not state.terminated.any()
        assert np.array_equal(state.obs["actor"], state.final_obs["actor"]) == (clock < 3)
    cart_speed = 3
    assert (state.final_obs["actor"][:, cart_speed] > state.obs["actor"][:, cart_speed] + 0.3).all()
    assert state.reward.shape == state.metrics["balanced"].shape == (3,)
    with pytest.raises(ValueError, match=r"shape \(3, 1\)"):
        env.step(state, np.zeros(3))


def test_a_script_in_64_bits_gets_the_same_worlds():
    env = short_env()
    usual = env.step(env.reset(jax.random.key(1)), np.ones((3, 1)))
    with jax.enable_x64(True):
        wide = jax.jit(env.step)(env.reset(jax.random.key(1)), jnp.ones((3, 1), jnp.float64))
    np.testing.assert_allclose(wide.obs["actor"], usual.obs["actor"], atol=1e-6)


def test_gymnasium_counts_the_same_episodes():
    gymnasium = pytest.importorskip("gymnasium")
    env = rlpipe.make_gym(*SHORT)
    assert isinstance(env, gymnasium.vector.VectorEnv)
    assert env.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.SAME_STEP
    first, _ = env.reset(seed=5)
    assert first in env.observation_space and np.array_equal(first, env.reset(seed=5)[0])
    assert not np.array_equal(first, env.reset()[0])
    for clock in (1, 2, 3):
        obs, reward, terminated, truncated, infos = env.step(env.action_space.sample())
        assert ("final_obs" in infos) == truncated.all() == (clock == 3) and not terminated.any()
    assert infos["_final_obs"].all() and infos["final_obs"][0] in env.single_observation_space
    assert not np.array_equal(infos["final_obs"][0], obs[0]) and reward.shape == (3,)


def test_gymnasiums_observation_wrappers_take_the_next_step_mode():
    gymnasium = pytest.importorskip("gymnasium")
    same, later = rlpipe.make_gym(*SHORT), rlpipe.make_gym(*SHORT, autoreset_mode="NextStep")
    later = gymnasium.wrappers.vector.TransformObservation(later, lambda obs: 2 * obs)
    same.reset(seed=5), later.reset(seed=5)
    push = np.ones((3, 1), np.float32)
    for _ in range(2):
        for _ in range(3):
            (first, paid, *_, infos), (obs, reward, _, truncated, _) = (
                same.step(push),
                later.step(push),
            )
            np.testing.assert_array_equal(reward, paid)
        assert truncated.all() and np.array_equal(obs, 2 * np.stack(infos["final_obs"]))
        obs, reward, terminated, truncated, _ = later.step(-push)
        assert np.array_equal(obs, 2 * first) and not np.any([reward, terminated, truncated])


@pytest.mark.slow
def test_a_trained_policy_acts_like_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = rlpipe.train(*TINY, "network=gru", steps(2))
    assert run.folder.is_relative_to(tmp_path / "outputs")
    assert len(run.metrics) == 2 and run.scores["step"] == run.metrics[-1]["step"]
    env, policy = rlpipe.make_env(f"exp_dir={run.folder}"), rlpipe.load_policy(run)
    obs, carry = env.reset(jax.random.key(0)).obs, None
    export = onnxruntime.InferenceSession(run.folder / "export/policy.onnx")
    position, velocity = np.split(np.asarray(obs["actor"][:1]), [3], axis=1)
    feed = {"position": position, "velocity": velocity, "carry": np.zeros((1, 64), "f4")}
    for _ in range(2):
        action, carry = policy(obs, carry)
        theirs, feed["carry"] = export.run(["action", "next_carry"], feed)
        np.testing.assert_allclose(action[:1], theirs, atol=1e-6)
    assert action.shape == (16, 1) and policy(obs["actor"][0])[0].shape == (1,)
    with pytest.raises(ValueError, match=r"position \(3\), velocity \(2\)"):
        policy(np.zeros(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rlpipe.make_env("task=cartpol"), "cartpole"),
        (lambda: rlpipe.make_env(["task=cartpole"]), "as a string"),
        (lambda: rlpipe.train("-m", "seed=0,1"), "write a loop"),
        (lambda: rlpipe.train("ppo.lr=-1"), "ppo.lr"),
        (lambda: rlpipe.load_policy("nowhere"), "nowhere"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_saves_and_stops_with_the_script_that_started_it(tmp_path, number):
    script, run = "import rlpipe, sys; rlpipe.train(*sys.argv[1:])", tmp_path / "run"
    arguments = [*TINY, steps(10**6), f"exp_dir={run}"]
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        wait_for_rows(run, 2)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    try:
        assert process.returncode == -number
        if number == signal.SIGKILL:  # the script had no chance to wait
            wait_for(lambda: not RunFolder(run).is_live(), "the run to stop")
        assert not RunFolder(run).is_live() and status_of(run)["state"] == "interrupted"
        assert checkpoints.find(run, "latest").step == rows_of(run)[-1]["step"]
    finally:
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def test_an_environment_need_not_suit_the_algorithms_sizes():
    env = rlpipe.make_env("task=cartpole", "algorithm=sac", "num_envs=1")  # too few to train on
    assert (env.num_envs, env.action_size) == (1, 1)


def test_an_error_of_the_training_process_is_raised_whole(tmp_path):
    tiles = "terrain.tiles=[{name:mine,_target_:absent_module.tile}]"
    with pytest.raises(UserError, match=r"^terrain.tiles.0._target_=.* ModuleNotFoundError: "):
        rlpipe.train("terrain=rough", tiles, f"exp_dir={tmp_path}", "tracking=none")


def test_a_dry_run_is_not_mistaken_for_a_run_beside_it(tmp_path):
    (tmp_path / "other").mkdir()
    dry = ("task=cartpole", "launcher=slurm", "launcher.dry_run=true", "tracking=none")
    assert rlpipe.train(*dry, f"exp_dir={tmp_path / 'new'}").folder == tmp_path / "new"
