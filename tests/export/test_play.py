"""An export's play.py: its inputs against the task's own terms, its score, and its window."""

import json
import os
import shutil
import subprocess
import sys
import time

import jax
import mujoco
import numpy as np
import pytest
from support import TINY, assert_same_run, cli, plan_of, player_of, require_gl, steps, trainer_of

from rlpipe.assemble import load_policy
from rlpipe.env.factory import build_env
from rlpipe.evaluate.plain import Export, Worlds
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.export.play import player_for
from rlpipe.render.backends import _environment
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store

WITHOUT_RLPIPE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["rlpipe", "jax", "scipy", "yaml", "onnx"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
slow = pytest.mark.slow


def exported(folder, *overrides):
    """A policy with random weights that are large enough to move the robot."""
    overrides = (*overrides, "ppo.symmetry=false")
    trainer = trainer_of(*overrides)
    algorithm, rng = trainer.algorithm, np.random.default_rng(0)
    obs = {group: np.zeros((1, size), "f4") for group, size in trainer.env.spec.obs_sizes.items()}
    weights = algorithm.policy(algorithm.init(jax.random.key(0), obs))
    actor = jax.tree.map(lambda a: rng.normal(0, 0.05, a.shape).astype("f4"), weights.actor)
    export(
        trainer.env,
        Policy(algorithm, weights.replace(actor=actor), 5),
        0,
        plan_of(*overrides)[1],
        folder,
    )
    return trainer.env.task


def assert_plays_as_the_terms_say(folder, task, drawn=()):
    player, worlds = player_of(folder), Worlds(Export(folder, task, "actor", {}), 1, drawn)
    data = worlds.data[0]
    data.qpos[:], data.mocap_pos[:] = player.data.qpos, player.data.mocap_pos
    worlds.commands = {name: np.float32([value]) for name, value in player.commands.items()}
    for _ in range(12):
        player.step()
        worlds.step()
        np.testing.assert_allclose(player.data.ctrl, data.ctrl, atol=2e-4)
    assert np.ptp(player.action) or player.action.any()


@pytest.mark.parametrize(
    ("task", "figure"),
    [
        ("cartpole", "balanced"),
        pytest.param("reach", "distance", marks=slow),
        pytest.param("gaits", "velocity_error", marks=slow),
        pytest.param("walking_arm", "tool_error", marks=slow),
    ],
)
def test_it_feeds_the_policy_what_the_task_does_and_scores_without_rlpipe(tmp_path, task, figure):
    bound = exported(folder := tmp_path / "export", f"task={task}", "task.episode_s=1")
    assert_plays_as_the_terms_say(folder, bound, ["gait"] if task == "gaits" else [])
    command = [sys.executable, "-c", WITHOUT_RLPIPE, folder / "play.py", "--headless"]
    assert json.loads(subprocess.check_output(command, cwd="/"))[figure] >= 0
    readme, info = (
        (folder / "README.md").read_text(),
        json.loads((folder / "policy.json").read_text()),
    )
    assert all(f"| `{name}` | {size} |" in readme for name, size in info["inputs"].items())
    assert "you must add" not in readme


def test_an_input_of_the_users_own_is_named_with_the_method_to_write(tmp_path):
    own = "+task.observations.actor.mine={_target_:user_terms.always_nan}"
    exported(tmp_path / "export", "task=cartpole", own)
    with pytest.raises(SystemExit, match=r"user_terms.always_nan.*`input_mine`"):
        player_of(tmp_path / "export").step()
    assert "which you must add to play.py" in (tmp_path / "export/README.md").read_text()


def test_an_arm_follows_its_clips(tmp_path):
    home = store.load_spec(plan_of("task=reach")[1]).compile().key("home").qpos
    np.savez(clip := tmp_path / "sway.npz", qpos=home + np.linspace(0, 0.1, 21)[:, None], fps=50)
    overrides = "task=imitation", "robot=arm", "task.body=arm", f"task.clip={clip}"
    exported(tmp_path / "export", *overrides)
    player = player_of(tmp_path / "export")
    pose = player.observe()["command"][: len(player.angles)]
    np.testing.assert_allclose(pose, 0.1 / 20, atol=1e-5)
    player.sequence = ["sway.npz"] * 2
    score = player.score(1)
    assert score["success"] == 1 and score["error_mm"] > 0 and player.steps == 40


def test_a_legged_robot_of_any_task_measures_its_height_from_the_ground_under_a_roof(tmp_path):
    roof = "task.scene.roof={shape:box,size:[1,1,0.05],pos:[0,0,1],motion:fixed}"
    exported(folder := tmp_path / "export", "task=walking", roof)
    info = json.loads((folder / "policy.json").read_text())
    player = player_for(info | {"commands": {}, "task": "mine"})(folder)
    player.reset()
    assert player.base_height() == pytest.approx(player.base.xpos[2]) and not player.has_fallen()
    assert player.gait_phase() == pytest.approx([0, 1])
    player.data.qpos[2] = 1.35
    mujoco.mj_forward(player.model, player.data)
    assert player.base_height() == pytest.approx(0.3)


@slow
def test_its_window_takes_the_keys(tmp_path):
    require_gl("xvfb")
    exported(tmp_path / "export", "task=walking")
    with _environment("xvfb") as display:
        options = {"env": os.environ | display, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-u", tmp_path / "export/play.py"], **options
        ) as window:
            assert "steer" in window.stdout.readline()
            os.set_blocking(window.stdout.fileno(), False)
            said, deadline = "", time.monotonic() + 60
            while "velocity: [0.2 0.  0. ]" not in said and time.monotonic() < deadline:
                subprocess.run(
                    ["xdotool", "mousemove", "30", "30", "key", "End", "Up"],
                    env=display,
                    check=True,
                )
                time.sleep(0.5)
                said += window.stdout.readline()
            window.kill()
    assert "velocity: [0.2 0.  0. ]" in said


@slow
def test_a_run_over_a_frozen_policy_keeps_it_resumes_exactly_and_exports_both(tmp_path):
    cli("task=walking", "debug=smoke", "render=none", "tracking=none", "exp_dir=walk", cwd=tmp_path)
    command = ["task=navigate", "task.policy=walk", *TINY[1:], "task.tests.goal.episodes=8"]
    output = cli(*command, "robot.kp=50", "exp_dir=unfit", cwd=tmp_path, status=2)
    assert "robot.kp=" in output and "Use that run's robot" in output
    cli(*command, steps(3), "exp_dir=whole", cwd=tmp_path)
    cli(*command, steps(1), "exp_dir=parts", cwd=tmp_path)
    shutil.rmtree(tmp_path / "walk")
    assert "goal: success" in cli(*command, steps(3), "exp_dir=parts", cwd=tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")

    # The one ONNX file must drive the motors as the two policies do in training.
    run = RunFolder(tmp_path / "parts")
    quiet = {"task.events.base.speed": 0.0}
    env = build_env(run.config().environment, run.model, 1, training=False)
    for task in (env.task, env.task.inner.task):
        for term in task.observations.values():
            object.__setattr__(term, "config", term.config.model_copy(update={"noise": 0}))
    policy, env.recording = load_policy(checkpoints.find(run.path, "latest"), run.config()), True
    state, player, step = (
        env.reset(jax.random.key(0), quiet),
        player_of(run.export),
        jax.jit(env.step),
    )
    world = state.worlds.state
    player.data.qpos[:], player.data.mocap_pos[:] = world.qpos[0], world.fields["mocap_pos"][0]
    player.commands["goal"] = np.array(world.commands["goal"][0])
    mujoco.mj_forward(player.model, player.data)
    for _ in range(3):
        state = step(state, action := policy(state.obs)[0])
        for _ in range(5):
            player.step()
            np.testing.assert_allclose(player.action, action[0], atol=1e-4)
        np.testing.assert_allclose(player.data.ctrl, state.worlds.moved["ctrl"][0], atol=1e-4)
    assert_plays_as_the_terms_say(run.export, env.task)
