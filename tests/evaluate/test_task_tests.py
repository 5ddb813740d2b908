"""A task's tests, on exports with random weights, against a loop that uses nothing of rlpipe."""

import functools
import json
import tempfile
from pathlib import Path

import jax
import mujoco
import numpy as np
import onnxruntime
import pytest
from support import ROBOTS, SCRATCH, config_of, plan_of, real_robot, trainer_of

from rlpipe.assemble import task_tests
from rlpipe.config.scores import defining_values
from rlpipe.config.validate import updated
from rlpipe.evaluate.plain import Export
from rlpipe.evaluate.policies import Policy
from rlpipe.evaluate.task_tests import judged
from rlpipe.export.bundle import export
from rlpipe.learn.algorithm import state_shapes
from rlpipe.tasks.getup import tests
from rlpipe.tasks.walking.tests import Walkers

NARROW = ("task.commands.velocity.vx=[0.2,0.6]", "task.commands.velocity.vy=[0,0]")
OWN = "+task.observations.actor.own={_target_:%s}"


@functools.cache
def exported(*overrides):
    """The config, the environment and the export's folder."""
    trainer, rng = trainer_of(*overrides), np.random.default_rng(0)
    shapes = trainer.algorithm.policy(state_shapes(trainer.algorithm))
    weights = jax.tree.map(lambda s: rng.uniform(-0.1, 0.1, s.shape).astype(s.dtype), shapes)
    weights = weights.replace(normalizer=weights.normalizer.replace(var=weights.normalizer.var + 1))
    (config, model), folder = plan_of(*overrides), Path(tempfile.mkdtemp(dir=SCRATCH.name), "it")
    export(trainer.env, Policy(trainer.algorithm, weights, 5), 0, model, folder)
    return config, trainer.env, folder


def opened_export(config, env, folder):
    return Export(folder, env.task, config.network.actor_group, defining_values(config))


def planned_tests(config):
    return task_tests(config).episodes


def run_tests(config, env, folder, episodes):
    return task_tests(config)._replace(episodes=episodes).run(env, folder)


def record_of(*overrides, **episodes):
    return judged(run_tests(*exported(*overrides), episodes))


def plain_velocities(folder, commands):
    """(steps, 3): vx, vy and the yaw rate after each command, by MuJoCo's own sensors."""
    info = json.loads((folder / "policy.json").read_bytes())
    policy = onnxruntime.InferenceSession(folder / "policy.onnx")
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(folder / "scene.xml")))
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_forward(model, data)
    linear, angular = data.sensor("base_velocimeter").data, data.sensor("base_gyro").data
    action, carry, found = np.zeros(12), [np.zeros(info["inputs"].get("carry", 0))], []
    for command in commands:
        phase = 2 * np.pi * data.time / info["gait_period"]
        values = {
            **{"base_lin_vel": linear, "base_ang_vel": angular, "joint_vel": data.qvel[6:]},
            "projected_gravity": -data.body(info["base"]).xmat[6:],
            "joint_pos": data.qpos[7:] - info["default_pose"],
            **{"last_action": action, "command": command, "carry": carry},
            "gait_phase": [np.sin(phase), np.cos(phase)],
        }
        feed = {name: np.float32(values[name]).reshape(1, -1) for name in info["inputs"]}
        action, data.ctrl[:], *carry = policy.run(None, feed)
        mujoco.mj_step(model, data, round(info["control_dt"] / model.opt.timestep))
        mujoco.mj_forward(model, data)
        found.append([*linear[:2], angular[2]])
    return np.array(found)


def test_tests_shrink_with_the_evaluation_and_a_trial_run_has_none():
    assert planned_tests(config_of("task=walking")) == {"walk": 16, "swerve": 32, "stand": 8}
    fewer = config_of("task=walking", "eval.episodes=2", "task.tests.swerve=null")
    assert planned_tests(fewer) == {"walk": 2, "stand": 1}
    assert planned_tests(config_of("task=lift", "eval.episodes=500")) == {"lift": 100}
    assert not planned_tests(config_of("task=walking", "debug=smoke"))


@pytest.mark.slow
@pytest.mark.parametrize("task", [("task=walking",), ("task=walking_blind", "network=gru")])
def test_each_world_moves_as_it_would_alone_in_plain_mujoco(task):
    config, env, folder = exported(*task)
    commands = np.random.default_rng(0).uniform(-1, 1, (40, 3, 3))
    robots = Walkers(opened_export(config, env, folder), 3)
    ours = np.array([robots.velocities for _ in robots.follow(commands)])
    for world in range(3):
        theirs = plain_velocities(folder, commands[:, world])
        np.testing.assert_allclose(ours[:, world], theirs, atol=1e-4)
    assert np.abs(ours[:, 0] - ours[:, 1]).max() > 1e-3


@pytest.mark.slow
def test_a_robot_that_does_not_move_fails_with_the_error_of_its_commands():
    no_clock = "task.observations.actor.gait_phase=null", "~network.emphasis.gait_phase"
    heading = "task.commands.velocity._target_=rlpipe.tasks.walking.HeadingCommand"
    record = record_of("task=walking", *NARROW, *no_clock, heading, walk=2, swerve=1, stand=1)
    walk, asked = record["tests"]["walk"], np.random.default_rng(0).uniform(size=(2, 4, 3))
    assert walk["still_error"] == pytest.approx(0.2 + 0.4 * asked[..., 0].mean(), abs=1e-4)
    assert walk["velocity_error"] == pytest.approx(walk["still_error"], abs=0.01)
    assert walk["yaw_error"] == pytest.approx(np.abs(2 * asked[..., 2] - 1).mean(), abs=0.01)
    assert "vx 0.2 to 0.6, vy 0 to 0" in walk["summary"] and walk["slip"] < 0.01
    assert [problem["cause"] for problem in record["verdict"]["problems"]] == ["stands_still"]
    assert record["tests"]["stand"]["footsteps"] == record["tests"]["swerve"]["falls"] == 0


@pytest.mark.slow
def test_a_biped_that_cannot_balance_falls_in_every_episode():
    record = record_of("task=walking", "robot=humanoid", walk=3, swerve=2, stand=2)
    assert [test["falls"] for test in record["tests"].values()] == [3, 2, 2]
    assert [problem["cause"] for problem in record["verdict"]["problems"]] == ["falls"]


@pytest.mark.slow
def test_the_gaits_tests_have_level_ground_and_standing_still_crosses_no_tile():
    stairs = "terrain=stairs", "terrain.levels=2", "terrain.tile_m=3", "terrain.rise=[0.1,0.2]"
    model = opened_export(*exported(*stairs)).on_level_ground.model
    assert model.body_geomnum[0] == 1 and not model.geom_pos[0].any()
    record = record_of(*stairs, walk=1, terrain=6, stairs=1)
    tests, kinds = record["tests"], ("flat", "stairs_up", "stairs_down")
    assert "on level ground" in tests["walk"]["summary"] and tests["walk"]["falls"] == 0
    assert tests["terrain"]["curves"]["success"] == {kind: [0, 0] for kind in kinds}
    assert tests["stairs"]["up"] == tests["stairs"]["down"] == 0
    assert "stairs_up" in str(record_of(*stairs, terrain=6)["verdict"]["problems"])


@pytest.mark.slow
def test_wheels_are_tested_too():
    wheels = real_robot(ROBOTS.with_name("odd_robots") / "wheels.urdf")
    walk = record_of("task=walking", *wheels, walk=1)["tests"]["walk"]
    assert walk["falls"] == 0 and walk["velocity_error"] > 0.3


@pytest.mark.slow
def test_getting_up_is_standing_for_good_and_is_timed(monkeypatch):
    """The policy only holds the default pose, which rights a tilt of 20 degrees but no fall."""
    task = "task=getup", "task.events.fall.falls=4", "task.actions.joints.scale=0.01"

    def tilt(robots, world, rng):
        robots.data[world].qpos[2] += 0.1
        robots.data[world].qpos[3:7] = [0.985, 0.174, 0, 0] if world else [0, 1, 0, 0]

    monkeypatch.setattr(tests, "_drop", tilt)
    figures = record_of(*task, getup=4)["tests"]["getup"]
    assert figures["success"] == 0.75 and 0.08 <= figures["up_s"] < 1


@pytest.mark.slow
def test_an_input_that_plain_mujoco_lacks_leaves_the_test_out():
    counts = "+task.events.count={_target_:user_terms.count_steps,mode:step}"
    record = record_of("task=walking", counts, OWN % "user_terms.counted", walk=1)
    assert "the input 'own'" in record["tests"]["walk"]["left_out"] and record["verdict"] is None


@pytest.mark.slow
def test_a_sensor_is_read_from_the_exports_own_model():
    sensor = OWN % "rlpipe.env.observations.sensor,name:base_accelerometer"
    config, env, folder = exported("task=walking", "robot.sensors=[base_accelerometer]", sensor)
    robots = Walkers(opened := opened_export(config, env, folder), 1)
    list(robots.follow(np.zeros((50, 1, 3))))
    assert robots.measure(opened.inputs["own"])[0] == pytest.approx([0, 0, 9.81], abs=1)


@pytest.mark.slow
def test_a_users_test_gives_its_figures_and_a_broken_one_costs_no_other():
    config, env, folder = exported("task=walking")
    own = {"broken": {"_target_": "user_checks.broken_test"}}
    own |= {"sag": {"_target_": "user_checks.sag", "seconds": 0.5}}
    config = updated(config, {f"task.tests.{name}": term for name, term in own.items()})
    record = judged(run_tests(config, env, folder, {"broken": 1, "sag": 2}))
    assert "ZeroDivisionError" in record["tests"]["broken"]["left_out"]
    assert record["tests"]["sag"]["seconds"] == 0.5 and abs(record["tests"]["sag"]["sag"]) < 0.1
    assert record["verdict"] == {"result": "passed", "problems": []}
    assert (
        "exported" in judged(run_tests(config, env, None, {"sag": 1}))["tests"]["sag"]["left_out"]
    )
