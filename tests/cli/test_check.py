import re

import pytest
from support import TINY, cli, real_robot, require_gl, rows_of, steps
from trained_run import copy_of_project, refused

from rlpipe.runs.folder import RunFolder


@pytest.mark.slow
def test_check_flags_each_kind_of_bad_term(tmp_path):
    require_gl()
    terms = [
        "+task.rewards.flat={_target_:user_terms.constant,weight:1}",
        "+task.rewards.big={_target_:user_terms.clock,weight:1e4}",
        "+task.observations.critic.bad={_target_:user_terms.nan_root}",
        "+task.events.mark={_target_:user_terms.mark,mode:startup,share:0.1}",
        "+task.terminations.soon={_target_:user_terms.after,steps:5}",
    ]
    output = cli("check", "task=cartpole", *terms, "exp_dir=out", cwd=tmp_path, status=2)
    for line in (
        "flat .* constant",
        "big .* 100% +HUGE",
        "bad .* NON-FINITE",
        r"end at once \(\d+ soon",
    ):
        assert re.search(line, output), output
    assert (tmp_path / "out/pose.png").exists() and (
        tmp_path / "out/robot/my_cartpole.yaml"
    ).exists()
    RunFolder(
        tmp_path / "out"
    ).require_run_or_empty()  # training can follow, with the same arguments


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", ["ur5e_gripper/ur5e_gripper.xml", "panda_description/urdf/panda_arm_hand.urdf"]
)
def test_what_check_proposes_gets_an_arm_through_mjx(tmp_path, file):
    arm = ["task=reach", *real_robot(file), "physics=mjx", "render=none"]
    proposed = re.search("Proposed: (.*)", cli("check", *arm, cwd=tmp_path, status=2))[1].split()
    cli(*TINY[1:], *arm, *proposed, steps(2), "exp_dir=run", cwd=tmp_path)
    assert [row["guard/bad_steps"] for row in rows_of(tmp_path / "run")] == [0, 0]


@pytest.mark.slow
def test_doctor(tmp_path):
    output = cli("doctor", cwd=tmp_path)
    assert re.search(r"ok +cpu:0 .* in float32", output)
    assert all(title in output for title in ("Versions", "Renderers", "Compile cache", "Slurm"))
    assert "FAULT" in cli("doctor", cwd=tmp_path, status=1, env={"JAX_PLATFORMS": "absent"})


@pytest.mark.slow
def test_check_finds_a_clamped_index_and_a_robot_that_sinks(tmp_path):
    terms = [
        "+task.rewards.far={_target_:user_terms.out_of_range,weight:1}",
        "+task.rewards.flat={_target_:user_terms.constant,weight:1}",
        "+task.events.sink={_target_:user_terms.sink,mode:step}",
    ]
    output = cli("check", *terms, "render=none", cwd=tmp_path, status=2)
    assert re.search("task.rewards.far uses an index that is out of range.* 99", output)
    assert "task.rewards.flat is constant" in output and "alive is constant" not in output
    assert "falls through the floor" in output


def test_check_refuses_an_override_that_training_would(tmp_path):
    assert "task.opponent.kind=run" in refused(
        "check", "task=sumo", "task.opponent.run=x", cwd=tmp_path
    )


@pytest.mark.slow
def test_play_takes_a_key_that_only_the_latest_runs_task_has(tmp_path):
    (tmp_path / "outputs").mkdir()
    copy_of_project(tmp_path).rename(tmp_path / "outputs/run")
    typed = ["task.rewards.upright.weight=2", "render=none", "play.viewer=video"]
    assert "render=none makes no video" in refused("play", *typed, cwd=tmp_path)
