"""`rlpipe identify`, on robots whose motors are known, from the chirp to training and back."""

import json
import shlex

import mujoco
import numpy as np
import pytest
import yaml
from support import (
    ROBOTS,
    TESTS,
    config_of,
    plan_of,
    quick,
    real_robot,
    require,
    script,
    trainer_of,
)

from rlpipe.cli.main import run
from rlpipe.config.compose import compose
from rlpipe.config.sources import Sources
from rlpipe.errors import UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.identify.excitation import make_chirp, top_speeds
from rlpipe.identify.rig import Servos, held_in_air
from rlpipe.prepare.folder import planned
from rlpipe.scene import store
from rlpipe.training.programs import seed_key

BENCH = script("benchmarks/identify.py")
GAINS = ("robot=quadruped", "robot.kp=30", "robot.kd=0.8")
GO2 = ROBOTS.with_name("public_robots") / "go2"


def identify(folder, *overrides):
    assert run(["identify", f"exp_dir={folder}", *map(str, overrides)]) == 0


def chirp_of(folder):
    header = (folder / "targets.csv").read_text().partition("\n")[0].split(",")
    table = np.loadtxt(folder / "targets.csv", delimiter=",", skiprows=1)
    return [name.removesuffix("_target") for name in header[1:]], table[:, 0], table[:, 1:]


def recorded(folder, *chirp, gains=GAINS):
    """A log of one leg, and the values that it was made with."""
    leg = plan_of(*GAINS)[0].robot.joints[:3]
    identify(folder, *GAINS, f"identify.joints=[{','.join(leg)}]", "identify.seconds=8", *chirp)
    truth = BENCH.draw_truth(leg, 1)
    BENCH.record(
        plan_of(*gains)[1] / "scene.xml", folder / "targets.csv", truth, folder / "log.csv"
    )
    return truth


def fit_of(folder, *logs):
    identify(folder, *GAINS, f"identify.log=[{','.join(str(folder / log) for log in logs)}]")
    return json.loads((folder / "fit.json").read_bytes())


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    truth = recorded(folder)
    return folder, truth, fit_of(folder, "log.csv")


def assert_close_to(truth, fit):
    found = BENCH.score(fit, truth)
    assert max(found["errors"]) < 0.2 and found["delays"][0] < 0.003
    assert np.mean(found["covered"]) > 0.8
    assert fit["rms_after"] < 1.25 * BENCH.NOISE and fit["rms_before"] > 0.02


@pytest.mark.xdist_group("fitted")
def test_known_motors_are_found_and_the_other_joints_keep_their_priors(fitted):
    folder, truth, fit = fitted
    assert_close_to(truth, fit)
    other = list(fit["joints"])[-1]
    model = store.load_spec(plan_of(*GAINS)[1]).compile()
    assert fit["joints"][other]["armature"] == model.joint(other).armature[0]
    assert f"{other}.armature" in fit["unidentified"] and (folder / "fit.png").exists()
    assert not [
        key
        for key in fit["unidentified"]
        if key.split(".")[0] in truth.joints and "bias" not in key
    ]


@pytest.mark.xdist_group("fitted")
def test_the_delay_becomes_the_latency_unless_the_user_sets_that(fitted):
    folder, _, fit = fitted

    def latency(*overrides):
        typed = ["robot=my_quadruped", "task=walking_blind", *overrides]
        return compose(typed, Sources(str(folder), None)).task.actuation.latency

    assert (
        np.mean(latency()) == pytest.approx(fit["delay_s"], abs=1e-5) and np.ptp(latency()) < 0.004
    )
    assert latency("task.actuation.latency=[0,0.05]") == (0, 0.05)


@pytest.mark.slow
@pytest.mark.xdist_group("fitted")
def test_training_is_centred_on_the_fit_and_the_export_leaves_its_damping_out_of_kd(
    fitted, tmp_path
):
    from rlpipe.assemble import make_trainer

    folder, truth, fit = fitted
    config = compose(["robot=my_quadruped", "device=cpu"], Sources(str(folder), None))
    with planned(config) as plan:
        trainer = make_trainer(plan.config, plan.model, {})
        state = quick(trainer.start)(seed_key(0))
        policy = Policy(trainer.algorithm, state.learner.policy, 5)
        export(trainer.env, policy, 0, plan.model, tmp_path / "export")
    worlds, model = state.experience.env.worlds.state, trainer.env.scene.model
    info = json.loads((tmp_path / "export/policy.json").read_bytes())
    for index, joint in enumerate(truth.joints):
        for field in BENCH.FIELDS:
            drawn, value = (
                worlds.fields[f"dof_{field}"][:, model.joint(joint).dofadr[0]],
                fit["joints"][joint][field],
            )
            assert np.ptp(drawn) >= 0.9 * np.ptp(fit["intervals"][joint][field])
            assert drawn.mean() == pytest.approx(value, abs=0.1 * float(np.ptp(drawn)))
            assert info["passive"][field][index] == pytest.approx(value)
        assert worlds.agent.encoder_bias[:, index].mean() == pytest.approx(
            fit["joints"][joint]["bias"], abs=0.005
        )
    assert info["kd"] == [0.8] * 12


@pytest.mark.slow
def test_several_logs_with_jitter_dropped_rows_and_a_gap_fit_as_well(tmp_path):
    truth, rng = recorded(tmp_path), np.random.default_rng(0)
    header, *rows = (tmp_path / "log.csv").read_text().splitlines()
    table = np.loadtxt(rows, delimiter=",")
    table[:, 0] += rng.uniform(-3e-4, 3e-4, len(table))
    kept = (rng.random(len(table)) > 0.05) & (np.abs(table[:, 0] - 2.5) > 0.2)
    for name, part in {"a.csv": table[kept], "b.csv": table[600:, [0, 1, 2, 3, 4, 5, 6]]}.items():
        np.savetxt(tmp_path / name, part, delimiter=",", header=header, comments="")
    fit = fit_of(tmp_path, "a.csv", "b.csv")
    found = BENCH.score(fit, truth)
    assert max(found["errors"]) < 0.2 and found["delays"][0] < 0.003 and len(fit["logs"]) == 2


@pytest.mark.slow
def test_a_slow_log_does_not_settle_the_dampings_or_the_delay(tmp_path, capsys):
    truth = recorded(tmp_path, "identify.frequency_hz=[0.1,0.1]", "identify.amplitude=0.05")
    header, *rows = (tmp_path / "log.csv").read_text().splitlines()
    (tmp_path / "log.csv").write_text("\n".join([header, *rows[300:]]))  # the leg sags at first
    fit, model = (
        fit_of(tmp_path, "log.csv"),
        store.load_spec(plan_of(*GAINS, "robot.damping=model")[1]).compile(),
    )
    assert {"delay_s", *(f"{joint}.damping" for joint in truth.joints)} <= set(fit["unidentified"])
    for joint in truth.joints:
        assert fit["joints"][joint]["damping"] == model.joint(joint).damping[0]
    assert np.mean(BENCH.score(fit, truth)["covered"]) > 0.8
    assert "does not settle" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gain", "message"),
    [("robot.kp=60", r"(1\.9|2|2\.1) times the given kp"), ("robot.kp=15", r"0\.[45]\d* times")],
)
def test_a_log_with_another_kp_is_refused(tmp_path, gain, message):
    recorded(tmp_path, gains=(*GAINS, gain))
    with pytest.raises(UserError, match=message):
        fit_of(tmp_path, "log.csv")
    assert not (tmp_path / "fit.json").exists()


@pytest.mark.slow
@pytest.mark.xdist_group("fitted")
def test_a_log_with_less_damping_than_kd_is_refused(fitted, tmp_path):
    with pytest.raises(UserError, match=r"kd is at most 1\.\d"):
        identify(tmp_path, *GAINS, "robot.kd=3", f"identify.log={fitted[0] / 'log.csv'}")


@pytest.mark.slow
def test_the_public_log_of_go2(tmp_path):
    require(GO2.exists(), "needs the Go2 log in ../shared/public_robots")
    robot = ["robot=custom", f"robot.path={GO2 / 'go2.xml'}", "robot.kp=20", "robot.kd=1.5"]
    identify(tmp_path, *robot, f"identify.log={GO2 / 'traj_0.pt'}")
    fit = json.loads((tmp_path / "fit.json").read_bytes())
    assert fit["rms_after"] == pytest.approx(0.009, abs=2e-4) and 0.018 < fit["rms_before"] < 0.021
    assert all(0.5 < it["frictionloss"] < 1.6 for j, it in fit["joints"].items() if "calf" in j)
    assert {"delay_s", "FL_hip_joint.armature", "FL_hip_joint.bias"} <= set(fit["unidentified"])
    robot = yaml.safe_load((tmp_path / "robot/my_go2.yaml").read_text())
    assert robot["kd"] == 1.5 and "latency" not in robot


def test_the_chirp_keeps_to_limits_and_speeds_and_returns_to_the_default_pose(tmp_path, capsys):
    identify(
        tmp_path, *GAINS, "identify.seconds=6", "identify.max_speed=2", "identify.amplitude=1.2"
    )
    (names, time, targets), pose = chirp_of(tmp_path), plan_of(*GAINS)[0].robot.default_pose
    model = held_in_air(store.load_spec(plan_of(*GAINS)[1]), plan_of(*GAINS)[0].robot.base)
    low, high = np.array([model.joint(name).range for name in names]).T
    assert (low < targets).all() and (targets < high).all() and np.ptp(targets, axis=0).min() > 0.2
    assert np.abs(np.diff(targets, axis=0) / np.diff(time)[:, None]).max() <= 2
    np.testing.assert_allclose(targets[[0, -1]], [[pose[name] for name in names]] * 2, atol=1e-4)
    again = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert again[:2] == ["rlpipe", "identify"] and "robot.kp=30" in again


@pytest.mark.slow
def test_a_bipeds_chirp_shrinks_until_its_legs_stay_apart(tmp_path, capsys):
    identify(tmp_path, "robot=humanoid", "identify.seconds=8", "identify.amplitude=0.6")
    assert "would touch" in capsys.readouterr().out
    (names, _, targets), (config, folder) = chirp_of(tmp_path), plan_of("robot=humanoid")
    data = mujoco.MjData(model := held_in_air(store.load_spec(folder), config.robot.base))
    for row in targets:
        data.qpos[[model.joint(name).qposadr[0] for name in names]] = row
        mujoco.mj_forward(model, data)
        assert all(config.robot.base in {model.geom(g).name for g in c.geom} for c in data.contact)


@pytest.mark.slow
def test_an_arm_needs_no_task_and_keeps_to_its_urdfs_speeds(tmp_path):
    urdf = real_robot("panda_description/urdf/panda_arm_hand.urdf")
    identify(tmp_path, *urdf, "identify.seconds=6")
    names, time, targets = chirp_of(tmp_path)
    speeds = np.abs(np.diff(targets, axis=0)).max(axis=0) / time[1]
    assert names[0] == "panda_joint1" and 0.2 < speeds[0] <= 2.175 / 2


def test_a_urdf_keeps_its_speeds_under_any_suffix(tmp_path):
    urdf = '<robot><joint name="knee"><limit velocity="3"/></joint></robot>'
    (tmp_path / "robot.xml").write_text(urdf)
    assert top_speeds(tmp_path / "robot.xml") == {"knee": 3}
    assert top_speeds(TESTS.parent / "tasks/models/quadruped.xml") == {}


def test_the_chirp_keeps_to_a_torque_limit_that_is_set_on_the_joint():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body><joint name="j" armature="0.1" actuatorfrcrange="-1 1"/>
        <geom size="0.01"/></body></worldbody><keyframe><key name="home"/></keyframe>
        <actuator><position joint="j" kp="20" kv="1"/></actuator></mujoco>"""
    )
    chirp = make_chirp(model, Servos(model), config_of("identify.seconds=5").identify, {})
    data, torques = mujoco.MjData(model), []
    for time, data.ctrl[:] in zip(chirp.time + chirp.time[1], chirp.targets, strict=True):
        while data.time < time - 0.001:
            mujoco.mj_step(model, data)
        torques.append(abs(data.actuator_force[0]))
    assert 0.5 < max(torques) <= 0.8


def test_damping_and_friction_are_set_by_joint_and_leave_kd_alone():
    knees = "robot.damping={'.*knee.*':0.4}".replace(
        "'.*knee.*'", plan_of(*GAINS)[0].robot.joints[2]
    )
    config, folder = plan_of(*GAINS, knees, "robot.frictionloss=0.3")
    model = store.load_spec(folder).compile()
    assert model.dof_damping[6:].tolist() == [0, 0, 0.4] + [0] * 9 and config.robot.kd == 0.8
    assert model.dof_frictionloss[6:].tolist() == [0.3] * 12


@pytest.mark.slow
def test_an_export_and_its_log_part_at_the_joint_that_differs(tmp_path, capsys):
    trainer = trainer_of(*GAINS)
    policy = quick(trainer.start)(seed_key(0)).learner.policy
    narrow = policy.normalizer.replace(var=policy.normalizer.var * 0 + 4)
    narrow = narrow.replace(var=narrow.var.at[9].set(1e-4))  # the first joint's position
    weights = policy.replace(normalizer=narrow)
    export(
        trainer.env,
        Policy(trainer.algorithm, weights, 5),
        0,
        plan_of(*GAINS)[1],
        tmp_path / "export",
    )
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "export/scene.xml"))
    names, data, rows = plan_of(*GAINS)[0].robot.joints, mujoco.MjData(model), []
    model.joint(names[4]).damping, model.joint(names[4]).frictionloss = 3, 2
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    while data.time < 4:
        data.ctrl[:] = model.key("home").ctrl + 0.2 * np.sin(9 * data.time + 2.4 * np.arange(12))
        mujoco.mj_kinematics(model, data)
        rows.append([data.time, *data.ctrl, *data.qpos[7:], *-data.xmat[1, 6:]])
        mujoco.mj_step(model, data, 2)
    header = ",".join(["time", *(name + end for end in ("_target", "_pos") for name in names)])
    header += "".join(f",projected_gravity_{axis}" for axis in range(3))
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    identify(
        tmp_path / "out", f"identify.export={tmp_path}", f"identify.log={tmp_path / 'log.csv'}"
    )
    found = json.loads((tmp_path / "out/comparison.json").read_bytes())
    assert found["parting"] == [names[4]] and "base_ang_vel" in found["unchecked_inputs"]
    assert [it["input"] for it in found["out_of_range"]] == [f"joint_pos[{names[0]}]"]
    assert f"parts from the simulation at {names[4]}." in capsys.readouterr().out
