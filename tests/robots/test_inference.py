"""What is inferred from awkward robot files, held against plain MuJoCo."""

import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

import legged
import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from legged import Legged
from support import ROBOTS, config_of, require

from rlpipe.config.validate import updated
from rlpipe.errors import UserError
from rlpipe.scene.build import build_model

BENT = (0.7, -0.7)
BIPED = {"legs": 2, "knee_range": (0, 2.5), "hip_range": (-2, 1)}
WALKING = config_of("device=cpu", "task=walking", "robot=custom", "robot.path=x")


class Built:
    def __init__(self, source, **robot):
        with tempfile.TemporaryDirectory() as scratch:
            if not isinstance(source, Path):
                source = legged.written(source, Path(scratch))[-1].partition("=")[2]
            changes = {f"robot.{key}": value for key, value in robot.items()}
            config = updated(WALKING, changes | {"robot.path": str(source)})
            description = build_model(config.environment, Path(scratch, "model"))
            self.model = mujoco.MjModel.from_xml_path(str(Path(scratch, "model", "scene.xml")))
        self.info, self.changes = description.agents[0], "\n".join(description.changes)
        self.faults = "\n".join(filter(None, description.trial.values()))
        self.home = self.after(0)

    def after(self, seconds, **ctrl):
        data = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, data, self.model.key("home").id)
        for name, change in ctrl.items():
            data.actuator(name).ctrl += change
        mujoco.mj_step(self.model, data, round(seconds / self.model.opt.timestep))
        mujoco.mj_forward(self.model, data)
        return data

    def angle(self, joint):
        return self.home.joint(joint).qpos[0]

    def gap(self):
        return np.abs(self.home.efc_pos[: self.home.ne]).max()

    def assert_stands(self, feet, joints, low, high):
        assert (len(self.info.feet), len(self.info.joints), self.faults) == (feet, joints, "")
        assert low <= self.info.height <= high
        base = self.after(2 if feet > 2 else 0.1).body(self.info.base)
        assert base.xpos[2] > 0.75 * self.info.height and base.xmat[8] > 0.98


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    legs=st.sampled_from([2, 4, 6]),
    frame=st.sampled_from(legged.FRAMES),
    zero=st.sampled_from([(0, 0), BENT, (1.57, -1.4), (0.3, -0.3), (0, -1.57)]),
    limits=st.sampled_from([(-2.9, 0), (-2.9, -0.5), (-3.1, 3.1), None]),
    length=st.floats(0.08, 0.45),
    density=st.floats(300, 3000),
    form=st.sampled_from([Legged.mjcf, Legged.urdf]),
)
def test_any_legged_robot_is_put_on_its_feet(legs, frame, zero, limits, length, density, form):
    shape = BIPED if legs == 2 else {"legs": legs, "zero": zero, "knee_range": limits}
    robot = Legged(length=length, mass=density * length**3, up=frame[0], forward=frame[1], **shape)
    built = Built(form(robot))
    assert (built.info.axes["up"], built.info.axes["forward"]) == frame
    built.assert_stands(legs, 8 if legs == 2 else 3 * legs, 1.1 * length, 2.2 * length)
    feet = built.info.feet
    assert all(feet[foot.mirror].body == foot.body.replace("left", "right") for foot in feet[::2])
    assert built.info.mirror and built.info.slip_scale == legs / 2


def garbled(seed):
    """A robot in any pose, with six of its elements removed or given any numbers."""
    rng = np.random.default_rng(seed)
    robot = Legged(int(rng.choice([2, 4])), zero=tuple(rng.uniform(-3, 3, 2)), named=False)
    root = robot.mjcf() if seed % 2 else robot.urdf()
    elements = [(child, parent) for parent in root.iter() for child in parent]
    for element, parent in (elements[i] for i in rng.choice(len(elements), 6, replace=False)):
        numeric = [key for key, text in element.items() if text[-1].isdigit() and text[0] != "p"]
        if numeric and rng.random() < 0.85:
            key, size = rng.choice(numeric), rng.choice([0, 1e-6, 1, 1e3])
            numbers = size * rng.normal(size=len(element.get(key).split()))
            element.set(key, " ".join(map(str, abs(numbers) if seed % 3 else numbers)))
        elif element.tag not in ("worldbody", "link") and rng.random() < 0.3:
            parent.remove(element)
    return root


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(16))
def test_no_file_ends_in_a_traceback(seed):
    try:
        assert Built(garbled(seed)).info.height > 0
    except UserError as error:
        assert len(str(error)) > 30


@pytest.mark.parametrize("frame", [("+y", "+z"), ("+z", "+y"), ("-z", "+x")])
def test_axes_are_found_without_names_and_turning_changes_no_dynamics(frame):
    usual = Built(Legged(named=False).mjcf())
    turned = Built(Legged(named=False, up=frame[0], forward=frame[1]).mjcf())
    assert f"up is {frame[0]}" in turned.changes and "Turned" not in usual.changes
    np.testing.assert_allclose(
        *(built.after(0.3, part0_hip=0.3).qpos for built in (usual, turned)), atol=1e-4
    )


def test_the_user_overrules_the_axes():
    built = Built(Legged().mjcf(), forward="-x")
    assert built.home.body("front_left_roll").xpos[:2] == pytest.approx([-0.22, -0.11])
    with pytest.raises(UserError, match="lies along"):
        Built(Legged().mjcf(), forward="+z", up="-z")


def test_a_zero_pose_that_stands_is_kept_and_a_folded_one_is_opened():
    assert not Built(Legged(zero=BENT).urdf()).home.qpos[7:].any()
    folded = Built(Legged(zero=(1.57, -1.57), knee_range=(-3.2, 0)).urdf())
    folded.assert_stands(4, 12, 0.26, 0.34)
    knee = folded.home.body("front_left_knee")
    foot = knee.xpos + knee.xmat.reshape(3, 3) @ folded.info.feet[0].spheres[0][:3]
    assert foot[:2] == pytest.approx([0.22, 0.11], abs=0.01)


@pytest.mark.parametrize("shape", [{}, BIPED])
def test_a_crank_is_driven_in_place_of_its_knee(shape):
    built = Built(legged.with_push_rods(Legged(**shape).mjcf()))
    leg = "left" if shape else "front_left"
    assert built.info.joints[:4].count(f"{leg}_crank") == 1 and not built.faults
    assert not [name for name in built.info.joints if name.endswith(("knee", "rod"))]
    crank, knee, rod = (built.angle(f"{leg}_{part}") for part in ("crank", "knee", "rod"))
    assert abs(knee) > 0.4 and [crank, -rod] == pytest.approx([knee, knee], abs=0.01)
    assert built.gap() < 1e-3


def test_a_loop_that_branches_off_a_leg_is_no_foot_and_its_spring_rests():
    built = Built(legged.with_heel_springs(legged.with_push_rods(Legged(**BIPED).mjcf())))
    built.assert_stands(2, 8, 0.38, 0.44)
    assert [foot.body for foot in built.info.feet] == ["left_ankle", "right_ankle"]
    assert abs(built.angle("left_heel")) < 0.01 < built.angle("left_knee") and built.gap() < 1e-3


def test_chains_that_meet_in_no_stated_loop_and_planar_robots_are_refused():
    unclosed = legged.with_five_bars(Legged(zero=BENT).mjcf())
    unclosed.remove(unclosed.find("equality"))
    assert "stand in one place" in Built(unclosed).faults
    planar = Legged(**BIPED).mjcf()
    for hip in planar.findall(".//body[@name='trunk']/body"):
        hip.set("pos", "0 0 0")
    assert "one plane" in Built(planar).faults


def test_rotors_that_outweigh_the_robot_are_lightened_unless_kept():
    root = Legged().mjcf()
    for joint in root.iter("joint"):
        joint.attrib.update(armature="5", damping="5")
    light, kept = Built(root), Built(root, armature="model")
    light.assert_stands(4, 12, 0.26, 0.34)
    assert light.model.dof_armature.max() < 0.03 and "more inertia" in light.changes
    assert kept.model.dof_armature.max() == 5


@pytest.mark.parametrize("knees", [False, True])
def test_feet_that_cannot_move_straight_ahead_take_short_strides_and_grip(knees):
    sprawled, upright = Built(legged.sprawled(knees)), Built(Legged().mjcf())
    assert not sprawled.faults
    usual = upright.info.gait_period * (sprawled.info.height / upright.info.height) ** (1 / 3)
    assert sprawled.info.gait_period / usual == pytest.approx(1 if knees else 0.7, abs=0.03)
    lift = sprawled.info.swing_height / sprawled.info.height
    assert lift == pytest.approx(0.25 if knees else 0.16, abs=0.01)
    assert sprawled.info.slip_scale == (2 if knees else 6)


def test_two_chains_that_meet_are_one_leg():
    built = Built(legged.with_five_bars(Legged(zero=BENT).mjcf()))
    built.assert_stands(4, 12, 0.3, 0.34)
    assert [foot.offset for foot in built.info.feet] == [0.5, 0, 0, 0.5] and built.gap() < 1e-3


def test_loops_without_motors_need_the_joints_named():
    root = legged.with_push_rods(Legged().mjcf())
    root.remove(root.find("actuator"))
    with pytest.raises(UserError, match=r"closed loops.*robot\.joints"):
        Built(root)
    Built(root, joints=[".*_(roll|hip|crank)"]).assert_stands(4, 12, 0.26, 0.34)


def test_a_tendon_is_an_action():
    built = Built(legged.with_cables(Legged().mjcf()))
    built.assert_stands(4, 12, 0.26, 0.34)
    assert built.info.actuators[2] == "front_left_cable"
    moved = built.after(0.5, front_left_cable=-built.info.action_scale[2])
    bend = moved.joint("front_left_knee").qpos - built.after(0.5).joint("front_left_knee").qpos
    assert -0.4 < bend[0] < -0.15


@pytest.mark.parametrize("form", [Legged.mjcf, Legged.urdf])
def test_wheels_roll_at_the_speed_that_is_asked(form):
    built = Built(form(Legged(wheels=True)))
    built.assert_stands(4, 16, 0.3, 0.4)
    assert len(built.info.wheels) == 4 and "driven by speed" in built.changes
    rolling = built.after(3, **dict.fromkeys(built.info.wheels, 5))
    assert rolling.qvel[0] == pytest.approx(5 * 0.06, rel=0.15)


def test_stiff_springs_get_a_stable_time_step_and_no_motor():
    built = Built(legged.with_sprung_toes(Legged().mjcf(), 1000))
    built.assert_stands(4, 12, 0.28, 0.4)
    assert "stiff springs of front_left_toe" in built.changes and built.model.opt.timestep < 1e-3
    assert Built(legged.with_sprung_toes(Legged().mjcf(), 8)).model.opt.timestep == 0.005
    with pytest.raises(UserError, match="need a time step under"):
        Built(legged.with_sprung_toes(Legged().mjcf(), 1e8))


@pytest.mark.slow
@pytest.mark.parametrize("on_tendons", [False, True])
def test_a_stiff_spring_starts_at_rest_and_rings_no_more_than_with_a_short_step(on_tendons):
    root = legged.with_sprung_toes(Legged().mjcf(), 1000)
    toes = [joint for joint in root.iter("joint") if joint.get("stiffness")]
    for toe in toes if on_tendons else []:
        name, tendons = toe.get("name"), ET.SubElement(root, "tendon")
        leaf = ET.SubElement(tendons, "fixed", name=name, stiffness=toe.attrib.pop("stiffness"))
        ET.SubElement(leaf, "joint", joint=name, coef="1")

    def ringing(model):
        data, rng, speeds = mujoco.MjData(model), np.random.default_rng(0), []
        for step in range(200):
            if step % 25 == 0:
                mujoco.mj_resetDataKeyframe(model, data, 0)
            data.ctrl = model.key_ctrl[0] + 0.12 * rng.normal(size=model.nu)
            mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
            speeds += [abs(data.joint(toe.get("name")).qvel[0]) for toe in toes]
        return np.mean(speeds)

    ours, fine = Built(root), Built(root, substeps=200)
    assert "would ring" in ours.changes and "would ring" not in fine.changes
    assert abs(ours.angle("front_left_toe")) < 0.001
    assert ringing(ours.model) < 1.5 * ringing(fine.model)


def test_loops_stay_as_stiff_as_at_the_files_own_time_step():
    root = legged.with_push_rods(Legged().mjcf())
    ours, theirs = Built(root), Built(root, substeps=10)
    assert ours.model.opt.timestep == 0.005 and "solimp" not in theirs.changes
    assert ours.after(2).qpos[2] == pytest.approx(theirs.after(2).qpos[2], abs=0.01)


def test_a_robot_that_diverges_gets_the_time_step_that_it_needs():
    built = Built(Legged().mjcf(), kp=60, kd=0, effort_limit=1e9, armature="model")
    assert not built.faults and "since the simulation would diverge" in built.changes


def test_placeholder_inertias_are_estimated_and_true_ones_kept():
    root = Legged().urdf()
    true = Built(root)
    for inertia in root.findall("link[@name='rear_left_knee']//inertia"):
        inertia.attrib.update(ixx="1", iyy="1", izz="1", ixy="0", ixz="0", iyz="0")
    mended = Built(root)
    assert "estimated" not in true.changes and "of rear_left_knee is that of" in mended.changes
    moments = [built.model.body_inertia.max(axis=1) for built in (mended, true)]
    assert moments[0] == pytest.approx(moments[1], rel=0.5)


def test_a_spring_starts_at_its_own_rest_angle():
    root = legged.with_sprung_toes(Legged().mjcf(), 1000)
    for toe in (joint for joint in root.iter("joint") if joint.get("stiffness")):
        toe.set("springref", "0.4")
    built = Built(root)
    built.assert_stands(4, 12, 0.28, 0.4)
    assert built.angle("front_left_toe") == pytest.approx(0.4)


def test_exporters_habits(capfd):
    root = Legged().urdf()
    for limit in root.iter("limit"):
        limit.attrib = dict.fromkeys(("lower", "upper", "effort", "velocity"), "0")
    root.find("link[@name='rear_left_hip']//inertia").set("ixy", "1")
    ET.SubElement(root, "link", name="base_footprint")
    joint = '<joint name="up" type="fixed"><parent link="base_footprint"/><child link="trunk"/>'
    root.append(ET.fromstring(f'{joint}<origin xyz="0 0 0.4"/></joint>'))
    built = Built(root)
    built.assert_stands(4, 12, 0.26, 0.34)
    assert built.info.base == "trunk" and capfd.readouterr() == ("", "")
    for told in (
        "12 joints state no torque limit",
        "robot.joint_range",
        "inertia of rear_left_hip",
    ):
        assert told in built.changes
    limited = Built(root, effort_limit=20, joint_range={".*_roll": (-0.5, 0.5)}).model
    assert limited.actuator_forcerange.max() == 20
    assert limited.joint("front_left_roll").range.tolist() == [-0.5, 0.5]


def with_scenery(scenery):
    root = Legged().mjcf()
    root.find("worldbody").append(ET.fromstring(scenery))
    return root


@pytest.mark.parametrize(
    "ground",
    [
        '<body pos="0 0 -0.5"><geom type="plane" size="0 0 1" pos="0 0 0.1"/></body>',
        '<body pos="0 0 -0.5"><geom type="box" size="5 5 0.1"/></body>',
        '<geom type="box" size="5 5 0.1" pos="1 0 -0.5" euler="0 0 1"/>',
    ],
)
def test_a_floor_in_a_body_or_of_a_box_is_the_only_floor(ground):
    root = with_scenery(ground)
    built = Built(root)
    assert (built.model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)).sum() == 1
    assert built.after(1).qpos[2] == pytest.approx(-0.4 + built.info.height, abs=0.05)


@pytest.mark.parametrize(
    ("root", "robot", "fault"),
    [
        (legged.without_motor(Legged().mjcf(), "rear_left_knee"), {}, "limp: rear_left_knee"),
        (Legged().mjcf(), {"kp": 1}, "does not stand"),
        (with_scenery('<geom name="step" type="box" size="0.5 0.5 0.03"/>'), {}, "inside step"),
        (Legged(**BIPED).mjcf(), {"effort_limit": 0.3}, "does not stand"),
        (Legged().mjcf(), {"default_pose": {"rear_left_knee": -2.4}}, "ground: rear_left_knee"),
        (Legged().mjcf(), {"kp": 1e6, "kd": 0, "effort_limit": 1e9}, "time step of 5 ms"),
        (Legged().mjcf(), {"action_scale": {"rear_left_hip": 0.3}, "kd": {"rear_left_hip": 1e3}},
         "next to nothing: rear_left_hip"),
        (legged.with_push_rods(Legged().mjcf()), {"default_pose": {".*_crank": 0.8}}, "is open by"),
    ],
)  # fmt: skip
def test_the_quick_test_names_what_is_wrong(root, robot, fault):
    assert fault in Built(root, **robot).faults


@pytest.mark.parametrize(
    ("name", "feet", "joints", "low", "high"),
    [
        ("linkage_knee.xml", 2, 10, 0.66, 0.72),
        ("five_bar_feet.xml", 4, 8, 0.17, 0.22),
        ("bent_at_zero.urdf", 4, 12, 0.32, 0.35),
        ("wheels.urdf", 4, 12, 0.31, 0.40),
        *(
            (f"{name}.xml", 4, 12, 0.26, 0.35)
            for name in ("tendon_knee", "floor_in_body", "stiff_spring")
        ),
        *(
            (f"{name}.urdf", 4, 12, 0.26, 0.35)
            for name in (
                *("folded_legs", "y_up", "forward_is_y"),
                *("zero_limits", "footprint_root", "negative_inertia"),
            )
        ),
    ],
)
def test_the_odd_robots(name, feet, joints, low, high):
    file = ROBOTS.with_name("odd_robots") / name
    require(file.exists(), "needs the robot files in ../shared/odd_robots")
    Built(file).assert_stands(feet, joints, low, high)


def test_a_tool_point_and_a_home_pose_are_found_in_any_letter_case(tmp_path):
    arm = ET.parse(Path(__file__).parents[2] / "tasks/models/arm.xml").getroot()
    arm.find(".//site[@name='tip']").attrib |= {"name": "TCP", "pos": "0 0.03 0.2"}
    for old in arm.findall("keyframe"):
        arm.remove(old)
    keys, count = ET.SubElement(arm, "keyframe"), len(arm.findall(".//body/joint"))
    for name, angle in (("parked", 0.2), ("Home", 0.4)):
        ET.SubElement(keys, "key", name=name, qpos=f"{angle} " * count)
    (file := tmp_path / "arm.xml").write_bytes(ET.tostring(arm))
    config = config_of("task=reach", "robot=custom", f"robot.path={file}")
    (agent,) = build_model(config.environment, tmp_path / "model").agents
    assert agent.tip == pytest.approx([0, 0.03, 0.2], abs=1e-4)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "model/scene.xml"))
    assert model.key("home").qpos == pytest.approx([0.4] * count, abs=0.02)
