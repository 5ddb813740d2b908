"""Robots with loops, tendons, wheels and other axes, in an environment and in a whole run."""

import json

import legged
import mujoco
import numpy as np
import onnxruntime
import pytest
from legged import Legged
from support import TINY, cli, env_of, play, steps

from rlpipe.robots.infer.linkage import Linkage


@pytest.mark.slow
def test_loops_are_closed_when_an_episode_starts(tmp_path):
    robot = legged.written(legged.with_push_rods(Legged().mjcf()), tmp_path)
    env = env_of(*robot, "~task.events.push")
    starts = play(env, 1)[0].worlds.state.physics.qpos[0]
    moved = starts - env.scene.model.key("home").qpos
    assert np.abs(moved[:, env.scene.robots[0].qpos_ids]).max() > 0.08
    assert max(np.abs(Linkage(env.scene.model).gaps(qpos)).max() for qpos in starts) < 1e-3


@pytest.mark.slow
def test_a_turned_robot_with_wheels_and_tendons_trains_from_its_inferred_config(tmp_path):
    root = legged.with_cables(Legged(wheels=True, up="+y", forward="+z").mjcf())
    robot = legged.written(root, tmp_path)
    report = cli("check", *robot, "render=none", "exp_dir=found", cwd=tmp_path)
    assert "up is +y" in report and "it rolls" in report and "No problems found" in report
    again = ["task=walking", "--config-dir", "found", "robot=my_legged", *TINY[1:], steps(1)]
    cli(*again, "exp_dir=run", cwd=tmp_path)

    export = tmp_path / "run/export"
    info = json.loads((export / "policy.json").read_text())
    assert "gait_phase" not in info["inputs"] and len(info["wheels"]) == 4
    ours, inferred = mujoco.MjModel.from_xml_path(str(export / "scene.xml")), env_of(*robot).scene
    np.testing.assert_allclose(ours.actuator_biasprm, inferred.model.actuator_biasprm, rtol=1e-3)
    np.testing.assert_allclose(ours.key("home").qpos, inferred.model.key("home").qpos, atol=1e-3)
    policy = onnxruntime.InferenceSession(export / "policy.onnx")
    feed = {name: np.zeros((1, size), "f4") for name, size in info["inputs"].items()}
    is_wheel = np.float32([np.isin(info["joints"], info["wheels"])])
    rest, spun, bent = (
        policy.run(["ctrl"], feed | {"joint_pos": angles})[0]
        for angles in (0 * is_wheel, 50 * is_wheel, 1 - is_wheel)
    )
    assert (rest == spun).all() and (rest != bent).any()
