"""Lifting, pushing, getting up and imitating, from the command to the export in plain MuJoCo."""

import json

import jax
import numpy as np
import pytest
from support import TINY, assert_same_run, cli, require_gl, script, steps

from rlpipe.env.factory import build_env
from rlpipe.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def assert_same_inputs(run, data, inputs, **agent):
    """An example's inputs, against what the task's own terms make of the same state."""
    task = build_env(RunFolder(run).config(), run / "model", 1, False).task
    state = task.blank().with_physics(qpos=data.qpos, qvel=data.qvel).with_agent(**agent)
    terms = {n: t for n, t in task.groups["actor"].items() if n not in ("command", "last_action")}
    for name, value in jax.jit(lambda s: {n: t({}, s) for n, t in terms.items()})(state).items():
        np.testing.assert_allclose(np.ravel(inputs[name]), np.ravel(value), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("task", ["lift", "push"])
def test_the_example_sees_what_the_policy_was_trained_on(tmp_path, task):
    brick = "task.scene.object.size=[0.015,0.03,0.02]"
    cli(f"task={task}", *TINY[1:], brick, steps(2), "exp_dir=run", cwd=tmp_path)
    example = script("examples/manipulate.py")
    arm = example.Manipulator(tmp_path / "run/export")
    arm.reset(np.random.default_rng(0))
    for _ in range(10):
        arm.step()
    assert_same_inputs(tmp_path / "run", arm.data, arm.observe(), commands={"goal": arm.goal})
    assert example.score(tmp_path / "run/export", 2)["success"] == 0


def test_a_recorded_episode_is_imitated_and_the_run_needs_its_file_no_more(tmp_path):
    require_gl()
    falls = "task.events.fall.falls=8"
    cli("task=getup", *TINY[1:], falls, steps(1), "eval.record=true", "exp_dir=up", cwd=tmp_path)
    recorded = dict(np.load(source := tmp_path / "up/episodes.npz"))
    assert recorded["command"].shape == (2, 26, 0) and (tmp_path / "up/export/policy.onnx").exists()
    command = ["task=imitation", "robot=quadruped", f"task.clip={source}", *TINY[1:]]
    command += ["realism=hardware", "task.terminations.astray.height=0.03"]
    cli(*command, steps(12), "exp_dir=whole", cwd=tmp_path)
    cli(*command, steps(5), "exp_dir=parts", cwd=tmp_path)
    source.unlink()
    small = "render=auto", "render.width=160", "render.height=120", "render.seconds=1"
    cli(*command, steps(12), "exp_dir=parts", *small, cwd=tmp_path)
    assert_same_run(tmp_path / "whole", run := tmp_path / "parts")
    assert (run / "eval_clip.png").exists() and list(run.glob("videos/*.mp4"))
    assert "clip.mp4" in cli("play", "exp_dir=parts", "agent=clip", *small, cwd=tmp_path)

    example = script("examples/imitate.py")
    robot = example.Imitator(run / "export")
    robot.reset(0, np.random.default_rng(0))
    for _ in range(5):
        robot.step()
    memory = {"clip": {"clip_start": np.int32(robot.row), "clip_end": np.int32(robot.last)}}
    assert_same_inputs(run, robot.data, robot.observe(), command_memory=memory)
    assert example.score(run / "export", 1)["episodes.npz"]["error_mm"] < 150
    assert json.loads((run / "eval.json").read_text())["length"] <= robot.last == 50
