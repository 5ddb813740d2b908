"""Exports as other people's programs read them. The policies have random weights."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

import jax
import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from support import ROBOTS, SCRATCH, TESTS, plan_of, real_robot, require, trainer_of

from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.learn.algorithm import state_shapes

pytestmark = pytest.mark.xdist_group("deployment")

BLIND = ("task=walking_blind",)
SHUFFLED = "robot.joints=[RL_.*,FR_.*,RR_.*]"  # and FL holds its pose
G1_MOTORS = {0: "left_hip_pitch", 9: "right_knee", 12: "waist_yaw", 18: "left_elbow"}
QUADRUPED = TESTS.parent / "tasks/models/quadruped.xml"
JOINTS = [joint.name for joint in mujoco.MjSpec.from_file(str(QUADRUPED)).joints[1:]]
MAPPED = ("robot.action_scale=100", f"export.motors=[{','.join(JOINTS)}]")
OLD_MUJOCO = Path(sys.prefix, "mujoco-3.3")  # `make test-slow` installs it


def unitree(name):
    require(ROBOTS.exists(), "needs the real robot files in ../shared/robots")
    return "robot=custom", f"robot.path={ROBOTS / f'unitree_{name}/{name}.xml'}"


@functools.cache
def exported(*overrides):
    trainer, rng = trainer_of(*overrides), np.random.default_rng(0)
    shapes = trainer.algorithm.policy(state_shapes(trainer.algorithm))
    weights = jax.tree.map(lambda s: rng.uniform(-0.06, 0.06, s.shape).astype(s.dtype), shapes)
    weights = weights.replace(normalizer=weights.normalizer.replace(var=weights.normalizer.var + 1))
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name), "export")
    (config, model), policy = plan_of(*overrides), Policy(trainer.algorithm, weights, 5)
    export(trainer.env, policy, 0, model, folder, config.export.motors)
    return folder


@pytest.mark.slow
def test_the_export_reads_the_clock_unless_it_has_stopped_on_command():
    folder = exported("task=walking")
    sizes = json.loads((folder / "policy.json").read_bytes())["inputs"]
    policy = onnxruntime.InferenceSession(folder / "policy.onnx")

    def reads_clock(**given):
        feed = {name: np.full((1, n), given.get(name, 0), np.float32) for name, n in sizes.items()}
        later = feed | {"gait_phase": np.float32([[1, 0]])}
        return bool((policy.run(None, feed)[0] != policy.run(None, later)[0]).any())

    assert reads_clock(command=0.06) and reads_clock(base_lin_vel=-0.16)
    assert not reads_clock(command=0.04, base_lin_vel=0.14)


def at_home(folder):
    model = mujoco.MjModel.from_xml_path(str(folder / "scene.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    return model, data


def gravity(data):
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
    return -rotation[6:]


def command_at(step):
    return np.array([0.4, -0.2, 0.3]) * (step < 12)


def drive_like_unitree(folder, steps):
    """From deploy.yaml and deploy.onnx alone. Menagerie's actuators are in the SDK's order."""
    settings = yaml.safe_load((folder / "deploy.yaml").read_bytes())
    policy, (model, data) = onnxruntime.InferenceSession(folder / "deploy.onnx"), at_home(folder)
    motors, drive = settings["joint_ids_map"], settings["actions"]["JointPositionAction"]
    model.actuator_gainprm[:, 0] = settings["stiffness"]
    model.dof_damping[:] = model.jnt_stiffness[:] = 0  # a real motor gets only what it is told
    model.actuator_ctrllimited[:] = 0
    model.actuator_biasprm[:, 1:3] = -np.transpose([settings["stiffness"], settings["damping"]])
    period = settings["observations"]["gait_phase"]["params"]["period"]
    action, pasts = np.zeros(len(motors)), {}
    for step in range(steps):
        angle = 2 * np.pi * step * settings["step_dt"] / period
        values = {
            "base_ang_vel": data.qvel[3:6],
            "projected_gravity": gravity(data),
            "velocity_commands": command_at(step),
            "joint_pos_rel": data.qpos[7:][motors] - settings["default_joint_pos"],
            "joint_vel_rel": data.qvel[6:][motors],
            "last_action": action,
            "gait_phase": [np.sin(angle), np.cos(angle)],
        }
        for name, term in settings["observations"].items():
            frame, length = np.multiply(values[name], term["scale"]), term["history_length"]
            pasts.setdefault(name, deque([frame] * length, length)).append(frame)
        obs = np.concatenate([np.ravel(frames) for frames in pasts.values()])
        ((action,),) = policy.run(None, {"obs": np.float32(obs[None])})
        targets = action * drive["scale"] + drive["offset"]
        data.ctrl[motors] = np.clip(targets, *np.transpose(drive["clip"]))
        mujoco.mj_step(model, data, round(settings["step_dt"] / model.opt.timestep))
    return data.qpos


def drive_by_name(folder, steps):
    """From policy.onnx, with the history that Unitree's controller starts with: the first frame."""
    info = json.loads((folder / "policy.json").read_bytes())
    policy, (model, data) = onnxruntime.InferenceSession(folder / "policy.onnx"), at_home(folder)
    action, carry = np.zeros(len(info["joints"])), np.zeros(info["inputs"]["carry"])
    for step in range(steps):
        angle = 2 * np.pi * data.time / info["gait_period"]
        values = {
            "base_ang_vel": data.qvel[3:6],
            "projected_gravity": gravity(data),
            "command": command_at(step),
            "joint_pos": [data.joint(n).qpos[0] for n in info["joints"]]
            - np.array(info["default_pose"]),
            "joint_vel": [data.joint(name).qvel[0] for name in info["joints"]],
            "last_action": action,
            "gait_phase": [np.sin(angle), np.cos(angle)],
        }
        for _ in range(1 if step else 10):
            feed = {n: np.float32(v).reshape(1, -1) for n, v in (values | {"carry": carry}).items()}
            action, ctrl, carry = policy.run(None, feed)
        data.ctrl[:] = ctrl
        mujoco.mj_step(model, data, round(info["control_dt"] / model.opt.timestep))
    return data.qpos


@pytest.mark.parametrize(
    ("name", "more"), [("go1", [SHUFFLED]), pytest.param("g1", [], marks=pytest.mark.slow)]
)
def test_unitrees_two_files_drive_the_robot_as_the_policy_does(name, more):
    folder = exported(*BLIND, *unitree(name), *more)
    theirs, ours = drive_like_unitree(folder, 25), drive_by_name(folder, 25)
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert np.abs(ours - at_home(folder)[1].qpos)[7:].max() > 0.02
    settings = yaml.safe_load((folder / "deploy.yaml").read_bytes())
    joints = settings["actions"]["JointPositionAction"]["joint_names"]
    by_motor = dict(zip(settings["joint_ids_map"], joints, strict=True))
    motors = G1_MOTORS if name == "g1" else {0: "FR_hip", 5: "FL_calf", 7: "RR_thigh", 9: "RL_hip"}
    assert {motor: by_motor[motor] for motor in motors} == {
        m: f"{j}_joint" for m, j in motors.items()
    }
    assert settings["commands"]["base_velocity"]["ranges"]["lin_vel_y"] == [-0.5, 0.5]


def test_ctrl_is_bounded_and_the_limits_are_listed():
    folder = exported(*BLIND, *MAPPED)
    info, (model, _) = json.loads((folder / "policy.json").read_bytes()), at_home(folder)
    policy, rng = onnxruntime.InferenceSession(folder / "policy.onnx"), np.random.default_rng(0)
    feed = {name: np.float32(rng.normal(0, 5, (1, n))) for name, n in info["inputs"].items()}
    ctrl, ranges = policy.run(["ctrl"], feed)[0][0], model.jnt_range[model.actuator_trnid[:, 0]]
    assert (ranges[:, 0] <= ctrl).all() and (ctrl <= ranges[:, 1]).all()
    assert (np.abs(ranges.T - ctrl).min(axis=0) < 1e-6).sum() > 6
    np.testing.assert_allclose([info["ctrl_ranges"], info["joint_ranges"]], [ranges] * 2, atol=1e-6)
    np.testing.assert_allclose(info["torque_limits"], model.actuator_forcerange[:, 1])
    assert info["command_ranges"]["velocity"] == {"vx": [-1, 1], "vy": [-0.5, 0.5], "yaw": [-1, 1]}
    for file in ("policy.onnx", "deploy.onnx"):
        graph = onnx.load(folder / file)
        onnx.checker.check_model(graph, full_check=True)
        assert [opset.version for opset in graph.opset_import] == [13]
    assert (folder / "deploy.yaml").read_text().startswith("# The motors are numbered as export")


def test_a_robot_that_is_not_known_gets_no_motor_map_and_is_told_how_to_give_one(capsys):
    folder = exported(*BLIND, "robot.action_scale=0.25")
    assert not list(folder.glob("deploy.*")) and "export.motors=[" in capsys.readouterr().out


def test_bare_motors_that_do_as_told_move_like_joints_with_damping_and_springs(tmp_path):
    sprung = 'damping="2" stiffness="10" springref="0.4"'
    (tmp_path / "robot.xml").write_text(QUADRUPED.read_text().replace('damping="0.05"', sprung))
    robot = f"robot.path={tmp_path / 'robot.xml'}", "robot.kp=60", "robot.kd=2.5"
    more = "robot.effort_limit=500", "robot.damping=model", MAPPED[1]  # no torque is limited
    folder = exported(*BLIND, "robot=custom", *robot, *more)
    assert at_home(folder)[0].dof_damping[6:].tolist() == [2] * 12
    np.testing.assert_allclose(drive_like_unitree(folder, 25), drive_by_name(folder, 25), atol=2e-3)
    info = json.loads((folder / "policy.json").read_bytes())
    assert (info["kd"], info["passive"]["stiffness"]) == ([4.5] * 12, [10] * 12)


@pytest.mark.slow
def test_a_g1_of_legs_alone_holds_its_waist_and_arms():
    folder = exported(*BLIND, *real_robot("../public_robots/g1_12dof/g1_12dof_novis.urdf"))
    settings = yaml.safe_load((folder / "deploy.yaml").read_bytes())
    drive = settings["actions"]["JointPositionAction"]
    assert settings["joint_ids_map"] == list(range(29))
    assert min(settings["stiffness"]) >= 40 and min(settings["damping"]) > 0
    assert (
        len(settings["stiffness"]) == 29 and drive["offset"][12:] == drive["scale"][12:] == [0] * 17
    )
    size = sum(len(t["scale"]) * t["history_length"] for t in settings["observations"].values())
    policy = onnxruntime.InferenceSession(folder / "deploy.onnx")
    ((action,),) = policy.run(None, {"obs": np.ones((1, size), np.float32)})
    assert action[:12].all() and action[12:].tolist() == [0] * 17


@pytest.mark.slow
def test_the_check_runs_on_the_cpu_whatever_the_default_device_and_precision(tmp_path):
    """A second CPU device stands in for a GPU."""
    script = """
import jax, numpy as np
from pathlib import Path
from support import env_of, plan_of
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.learn.algorithm import Algorithm

class Linear(Algorithm):
    def apply(self, weights, carry, obs):
        print(weights.device.id, jax.config.jax_default_device.id)
        with jax.default_matmul_precision("default"):
            return obs @ weights, carry

other, env = jax.devices()[1], env_of("task=cartpole")
weights = jax.device_put(np.full((env.spec.obs_sizes["actor"], 1), 1 / 3, np.float32), other)
with jax.default_device(other):
    model = plan_of("task=cartpole")[1]
    assert export(env, Policy(Linear(env.spec), weights, 5), 0, model, Path("export")) < 1e-6
"""
    two = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": str(TESTS)}
    seen = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=two, text=True)
    assert set(seen.splitlines()) == {"0 0"}


def test_a_recurrent_policy_is_told_why_it_has_no_files_for_unitree(capsys):
    folder = exported(*BLIND, "network=gru")
    assert not list(folder.glob("deploy.*")) and "recurrent" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["quadruped", "go1", "g1"])
def test_the_scene_moves_alike_in_mujoco_3_3(robot):
    require(OLD_MUJOCO.exists(), "needs MuJoCo 3.3, which `make test-slow` installs")
    more = {"quadruped": MAPPED, "go1": [SHUFFLED], "g1": []}[robot]
    folder = exported(*BLIND, *(unitree(robot) if robot != "quadruped" else ()), *more)
    script = (
        "import mujoco; model = mujoco.MjModel.from_xml_path('scene.xml')\n"
        "data = mujoco.MjData(model); mujoco.mj_resetDataKeyframe(model, data, 0)\n"
        "mujoco.mj_step(model, data, 40); print(mujoco.__version__, *data.qpos)"
    )
    old = os.environ | {"PYTHONPATH": str(OLD_MUJOCO)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=old, text=True)
    model, data = at_home(folder)
    mujoco.mj_step(model, data, 40)
    version, *qpos = output.split()
    assert version.startswith("3.3.")
    np.testing.assert_allclose(np.float64(qpos), data.qpos, atol=2e-3)


@pytest.mark.slow
def test_the_loop_in_cpp_does_what_the_one_in_python_does(tmp_path):
    libraries = os.environ.get("CMAKE_PREFIX_PATH")
    require(
        shutil.which("cmake") and libraries, "needs cmake and CMAKE_PREFIX_PATH: docs/deploy.md"
    )
    examples, build = TESTS.parent / "examples", tmp_path / "build"
    places = os.environ | {"CMAKE_PREFIX_PATH": f"{libraries}:{Path(mujoco.__file__).parent}"}
    subprocess.run(["cmake", "-S", examples / "cpp", "-B", build], env=places, check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    folder = exported(*BLIND, "robot.action_scale=2")
    ours = subprocess.check_output([build / "walk", folder], text=True)
    assert ours == subprocess.check_output(
        [sys.executable, examples / "deploy.py", folder], text=True
    )
    assert float(ours.split()[1]) != 0
