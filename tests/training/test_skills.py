"""The built-in skills, from the command to the tests of the export in plain MuJoCo."""

import json

import imageio_ffmpeg
import jax
import mujoco
import numpy as np
import pytest
from support import (
    TINY,
    assert_same_run,
    built_env,
    cli,
    player_of,
    require_gl,
    reward,
    script,
    status_of,
    steps,
)

from rlpipe.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def assert_same_inputs(run, data, inputs, **agent):
    """An example's inputs, against what the task's own terms make of the same state."""
    task = built_env(RunFolder(run).config(), run / "model", 1, False).task
    state = task.blank().with_physics(qpos=data.qpos, qvel=data.qvel).with_agent(**agent)
    terms = {n: t for n, t in task.groups["actor"].items() if n not in ("command", "last_action")}
    for name, value in jax.jit(lambda s: {n: t({}, s) for n, t in terms.items()})(state).items():
        np.testing.assert_allclose(np.ravel(inputs[name]), np.ravel(value), atol=1e-4, err_msg=name)


def final_tests(run):
    return json.loads((run / "eval.json").read_text())["tests"]


def test_a_policy_that_stands_still_fails_and_its_run_is_finished(tmp_path):
    output = cli("task=walking", *TINY[1:], steps(1), "exp_dir=run", cwd=tmp_path)
    status = status_of(tmp_path / "run")
    assert status["state"] == "finished" and status["verdict"]["result"] == "failed"
    assert "stands still" in output.partition("Verdict: FAILED")[2]
    at_the_end = final_tests(tmp_path / "run")
    assert "Verdict: FAILED" in cli("eval", "exp_dir=run", "task.tests.swerve=null", cwd=tmp_path)
    assert final_tests(tmp_path / "run") == {name: at_the_end[name] for name in ("walk", "stand")}


def test_a_policy_that_learns_to_end_its_episodes_is_found_out_while_it_trains(tmp_path):
    """The cart pays for every step, until it leaves the middle of its rail."""
    costly = [reward("constant", value=-3).replace("'", ""), "task.episode_s=10"]
    leaves = "+task.terminations.left={_target_:user_terms.beyond,distance:0.8}"
    sizes = ["task=cartpole", "total_steps=150000", "num_envs=64", "ppo.init_std=0.2"]
    quiet = ["tracking=none", "render=none", "eval.every=0"]
    output = cli(*sizes, *costly, leaves, *quiet, "exp_dir=run", cwd=tmp_path)
    training, _, ending = output.partition("Evaluating and exporting")
    assert training.count("on purpose") == 1 and "task.min_reward=0" in ending
    assert status_of(tmp_path / "run")["verdict"]["problems"][0]["cause"] == "quits"


def test_a_test_can_try_the_policy_while_it_trains(tmp_path):
    watched = "+task.tests.mine={_target_:user_checks.watched}"
    output = cli(*TINY, watched, steps(340), "exp_dir=run", cwd=tmp_path)
    assert output.count("Warning at step") == output.count("It ran 4 episodes.") == 1
    assert not (tmp_path / "run/exports").exists() and output.endswith("Verdict: passed.\n")


@pytest.mark.parametrize("task", ["lift", "push"])
def test_play_py_sees_what_the_policy_was_trained_on(tmp_path, task):
    brick = "task.scene.object.size=[0.015,0.03,0.02]"
    cli(f"task={task}", *TINY[1:], brick, steps(2), "exp_dir=run", cwd=tmp_path)
    arm = player_of(tmp_path / "run/export")
    for _ in range(10):
        arm.step()
    assert_same_inputs(tmp_path / "run", arm.data, arm.observe(), commands=arm.commands)
    ours, theirs = final_tests(tmp_path / "run")[task], arm.score(4)
    assert theirs["success"] == 0 and 0.03 < theirs["distance"] < 0.6
    assert ours["success"] == 0 and status_of(tmp_path / "run")["verdict"]["result"] == "failed"


def test_a_recorded_episode_is_imitated_and_the_run_needs_its_file_no_more(tmp_path):
    require_gl()
    falls = "task.events.fall.falls=8"
    cli("task=getup", *TINY[1:], falls, steps(1), "eval.record=true", "exp_dir=up", cwd=tmp_path)
    recorded = dict(np.load(source := tmp_path / "up/episodes.npz"))
    assert recorded["command"].shape == (2, 26, 0) and (tmp_path / "up/export/policy.onnx").exists()
    assert final_tests(tmp_path / "up")["getup"]["success"] < 0.5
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

    robot = player_of(run / "export")
    for _ in range(5):
        robot.step()
    memory = {"clip": {"clip_start": np.int32(robot.row), "clip_end": np.int32(robot.last)}}
    assert_same_inputs(run, robot.data, robot.observe(), command_memory=memory)
    ours = final_tests(run)["imitate"]
    theirs = player_of(run / "export", reset=False).score(ours["episodes"])
    assert ours["success"] == theirs["success"] and theirs["error_mm"] < 150
    assert ours["error_mm"] == pytest.approx(theirs["error_mm"], abs=0.5)
    assert json.loads((run / "eval.json").read_text())["length"] <= robot.last == 50

    robot.data.qpos[:7] = [2, 3, 0.3, np.cos(1), 0, 0, np.sin(1)]
    robot.switch(0)
    start, places = robot.qpos[0], [robot.relative_places(pose) for pose in robot.frames(0)[0]]
    assert [*start[:2], start[6] / start[3], robot.row] == pytest.approx([2, 3, np.tan(1), 0])
    np.testing.assert_allclose(robot.places, places, atol=1e-5)
    robot.sequence = ["episodes.npz", "walk"]
    with pytest.raises(SystemExit, match=r"no clip walk\. It has episodes\.npz"):
        robot.reset()


def test_the_stairs_example_scans_for_a_teacher_and_drives_its_depth_student(tmp_path):
    require_gl()
    small = ["terrain=stairs", "terrain.levels=2", "terrain.tile_m=3", *TINY[1:], steps(1)]
    small += [f"task.tests.{it}=null" for it in ("walk", "swerve", "stand", "terrain", "stairs")]
    cli("task=walking", *small, "exp_dir=teacher", cwd=tmp_path)
    example, export = script("examples/stairs.py"), tmp_path / "teacher/export"
    robot = example.on_stairs(export, 0.1, 0.3)
    robot.reset()
    robot.data.qpos[0] = 0.7
    mujoco.mj_forward(robot.model, robot.data)
    scans = {name: seen for name, seen in robot.observe().items() if name.endswith("_scan")}
    assert np.ptp(scans["height_scan"]) == pytest.approx(0.1, abs=0.005)
    assert np.ptp(scans["foot_scan"]) == pytest.approx(0.1, abs=0.005)

    distil = ["task=walking_depth", "algorithm=distill", "algorithm.teacher=teacher"]
    video = "render=auto", "render.width=160", "render.height=120", "render.seconds=1"
    cli(*distil, *small, *video, "exp_dir=student", cwd=tmp_path)
    *_, last = imageio_ffmpeg.read_frames(max(tmp_path.glob("student/videos/*.mp4")))
    inset = np.frombuffer(last, np.uint8).reshape(120, 160, 3)[4:24, 124:156].astype(int)
    assert np.ptp(inset, axis=2).mean() < 15  # grey, whereas the scene is blue by over 60
    assert inset[-1].mean() > inset[0].mean() + 100  # the ground below is near
    inputs = json.loads((tmp_path / "student/export/policy.json").read_bytes())["inputs"]
    assert inputs["depth"] == 24 * 16 and not {*scans, "base_lin_vel"} & set(inputs)
    assert example.climb(tmp_path / "student/export", 0.17, 0.3, episodes=1, up=True) == 0
