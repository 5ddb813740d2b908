"""Which robots get a motor map, and whether a motor that is told the gains acts as in training."""

import mujoco
import numpy as np
import pytest
from support import ROBOTS, TESTS, config_of, plan_of, real_robot

from rlpipe.errors import UserError
from rlpipe.export.joint_law import unlike_law
from rlpipe.export.motor_map import known_map
from rlpipe.robots.robot import Robot
from rlpipe.scene import store

GO2, G1_LEGS = "../public_robots/go2/go2.xml", "../public_robots/g1_12dof/g1_12dof_novis.urdf"
QUADRUPED = TESTS.parent / "tasks/models/quadruped.xml"


def model_of(*overrides):
    return store.load_spec(plan_of("task=walking", *overrides)[1]).compile()


def edited(name, tmp_path, old, new):
    real_robot(name)
    text, file = (ROBOTS / name).read_text(), tmp_path / (ROBOTS / name).name
    assert old in text
    file.write_text(text.replace(old, new))
    return "robot=custom", f"robot.path={file}"


def test_go2s_motors_start_at_the_front_right_whatever_the_order_of_its_file():
    found = known_map(model_of(*real_robot(GO2)), 1)
    assert "Go2" in found.source
    assert found.motors[::3] == [f"{leg}_hip_joint" for leg in ("FR", "FL", "RR", "RL")]


def test_a_biped_with_g1s_joint_names_is_no_g1():
    assert known_map(model_of(*real_robot("../odd_inputs/yaw_first_biped.xml")), 1) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('pos="0 0 -0.213">', 'pos="0 0 -0.25">'),  # longer thighs
        ('axis="1 0 0"', 'axis="-1 0 0"'),  # hips that turn the other way
        ('<joint name="FL_calf_joint"', '<joint name="FL_calf_joint" ref="-1"'),  # another zero
    ],
)
def test_a_quadruped_with_go2s_joint_names_is_no_go2(tmp_path, old, new):
    assert known_map(model_of(*edited(GO2, tmp_path, old, new)), 1) is None


def test_a_fixed_joint_of_g1_is_held_at_the_angle_of_its_file(tmp_path):
    elbow = '<origin xyz="0.015783 0 -0.080518" rpy="0 {} 0"/>'
    model = model_of(*edited(G1_LEGS, tmp_path, elbow.format(0), elbow.format(0.9)))
    held = known_map(model, model.body("pelvis").id).motors[12:]
    assert [motor.pos for motor in held] == [0, 0, 0, *[0, 0, 0, 0.9, 0, 0, 0] * 2]


def test_the_damping_of_a_joint_with_a_torque_motor_is_in_its_servos_kd(tmp_path):
    go2 = edited(GO2, tmp_path, 'damping="0.6"', 'damping="2"')
    ours, files, typed = (
        model_of(*go2, *more) for more in ([], ["robot.damping=model"], ["robot.kd=0.5"])
    )
    assert files.dof_damping[6:].tolist() == [2] * 12
    assert not ours.dof_damping.any() and not typed.dof_damping.any()
    np.testing.assert_allclose(
        ours.actuator_biasprm[:, 2], files.actuator_biasprm[:, 2] - 2, atol=0.01
    )
    assert typed.actuator_biasprm[:, 2].tolist() == [-0.5] * 12


def test_joints_with_torques_that_no_pd_law_gives_are_named():
    spec = store.load_spec(plan_of("task=walking")[1])
    agent = store.load_description(plan_of("task=walking")[1]).agents[0]
    assert unlike_law(Robot(spec.compile(), agent)) == []
    knee, thigh = spec.joints[3].name, spec.joints[2].name
    spec.joint(knee).damping[1] = 0.3  # quadratic
    spec.add_tendon(stiffness=[5, 0, 0]).wrap_joint(thigh, 1)
    assert unlike_law(Robot(spec.compile(), agent)) == [thigh, knee]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda joints: joints[1:], "export.motors lacks"),
        (lambda joints: [*joints, joints[0]], "twice"),
        (lambda joints: [*joints, "tail"], "no motor drives a 'tail'"),
    ],
)
def test_a_map_that_does_not_fit_the_robot_is_refused_before_training(change, message):
    joints = [joint.name for joint in mujoco.MjSpec.from_file(str(QUADRUPED)).joints[1:]]
    with pytest.raises(UserError, match=message):
        plan_of("task=walking", f"export.motors=[{','.join(change(joints))}]")


@pytest.mark.parametrize("name", ["g1", "go1"])
def test_menageries_name_of_a_robot_gives_its_preset(name):
    assert config_of(f"robot=unitree_{name}") == config_of(f"robot={name}")
