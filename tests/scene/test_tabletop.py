import itertools
import re

import mujoco
import numpy as np
import pytest
import trimesh
from support import TESTS, plan_of, real_robot

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.scene import store
from rlpipe.scene.objects.grasp_trial import HOLDS
from rlpipe.scene.objects.gripper import Tool
from rlpipe.scene.objects.tabletop import CLEAR
from rlpipe.scene.objects.workspace import Arm
from rlpipe.scene.report import describe_robot
from rlpipe.scene.scene import open_scene
from rlpipe.tasks.lift import _goal_heights

ARM = (TESTS.parent / "tasks/models/arm_gripper.xml").read_text()
GRIP = re.compile(r'<position name="grip".*?/>')
UNCOUPLED = re.sub(r"<equality>.*</equality>", "", ARM, flags=re.DOTALL)
MIRRORED = UNCOUPLED.replace('class="finger" axis="0 -1 0"', 'class="finger" range="-0.04 0"')
TENDON = """<tendon><fixed name="both"><joint joint="left_finger" coef="-0.5"/>
<joint joint="right_finger" coef="-0.5"/></fixed></tendon><actuator>"""
GRIPPERS = {
    "a servo on each finger, with opposite signs": GRIP.sub(
        '<position joint="left_finger" kp="50"/><position joint="right_finger" kp="50"/>', MIRRORED
    ),
    "a motor on a tendon that closes as it pulls": GRIP.sub(
        '<motor tendon="both" ctrlrange="-20 20"/>', ARM.replace("<actuator>", TENDON)
    ),
    "no motors, and bare fingers": re.sub(
        r'<actuator>.*</actuator>|damping="100" armature="2"', "", ARM, flags=re.DOTALL
    ),
}


def described(*overrides):
    config, model = plan_of("task=lift", *overrides)
    return store.load_description(model), open_scene(model, config.environment)


@pytest.mark.parametrize("kind", GRIPPERS)
def test_each_kind_of_gripper_becomes_one_action_that_holds(tmp_path, kind):
    (tmp_path / "arm.xml").write_text(GRIPPERS[kind])
    description, scene = described("robot=custom", f"robot.path={tmp_path / 'arm.xml'}")
    agent, home = description.agents[0], scene.model.key("home").qpos
    assert (
        len(agent.joints) == 6
        and not any(description.trial.values())
        and HOLDS in description.trial
    )
    assert agent.gripper.width == pytest.approx(0.08, abs=2e-3)
    assert agent.tip == pytest.approx([0, 0, 0.08], abs=1e-3)
    assert "open to 8." in describe_robot(scene)
    hand = geometry.posed(scene.model, home).body(agent.hand)
    assert hand.xmat.reshape(3, 3) @ agent.tool_axes[0] == pytest.approx([0, 0, -1], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "width", "top"),
    [
        ("i2rt_yam/yam.xml", 0.075, 0.15),
        ("panda_description/urdf/panda_arm_hand.urdf", 0.08, 0.3),
        ("ur5e_gripper/ur5e_gripper.xml", 0.085, 0.3),
    ],
)
def test_real_grippers_need_only_a_path(file, width, top):
    description, scene = described(*real_robot(file))
    agent = description.agents[0]
    assert (
        scene.model.geom_group[scene.model.geom_bodyid == scene.model.body(agent.hand).id].min() < 3
    )
    assert agent.gripper.width == pytest.approx(width, abs=4e-3)
    assert not any(description.trial.values()) and agent.workspace.high[2] > top
    assert not [change for change in description.changes if "world/" in change]


DESK_ARM = """<mujoco><compiler angle="radian"/>
<default><joint axis="0 1 0" range="-1.9 1.9" armature="0.02"/><geom size="0.012"/></default>
<worldbody>{room}<body name="stand"><geom type="box" size=".03 .03 .02" pos="0 0 .02"/>
<body pos="0 0 .1"><joint name="pan" axis="0 0 1"/><geom/>
<body><joint name="lift"/><geom type="capsule" fromto="0 0 0 0 0 .17"/>
<body pos="0 0 .17"><joint name="elbow"/><geom type="capsule" fromto="0 0 0 .17 0 0"/>
<body pos=".17 0 0"><joint name="pitch" range="-{pitch} {pitch}"/><geom/>
<body name="palm" pos=".04 0 0"><joint name="roll" axis="1 0 0"/>
<geom type="box" size=".04 .004 .01" pos=".04 -.01 0"/><body name="tcp" pos=".07 -.006 0"/>
<body name="jaw" pos="0 .015 0">{jaw}<geom type="box" size=".04 .004 .01" pos=".04 0 0"/>
</body></body></body></body></body></body></body></worldbody></mujoco>"""
JAWS = {
    "hinged": '<joint name="grip" axis="0 0 -1" range="-1.6 0.2" actuatorfrcrange="-2 2"/>',
    "sliding": '<joint name="grip" type="slide" range="-0.017 0.05"/>',
}


def desk_arm(tmp_path, *overrides, jaw="hinged", pitch=1.9, room=""):
    (file := tmp_path / "desk.xml").write_text(
        DESK_ARM.format(jaw=JAWS[jaw], pitch=pitch, room=room)
    )
    config, model = plan_of(*overrides, "robot=custom", f"robot.path={file}")
    return store.load_description(model), open_scene(model, config.environment), config


@pytest.mark.parametrize("jaw", JAWS)
def test_a_single_jaw_holds_the_object_against_the_fixed_one(tmp_path, jaw):
    description, scene, config = desk_arm(tmp_path, "task=lift", jaw=jaw)
    agent = description.agents[0]
    assert agent.joints == ["pan", "lift", "elbow", "pitch", "roll"]
    assert description.trial[HOLDS] is None and "palm (fixed)" in describe_robot(scene)
    assert agent.tip == pytest.approx([0.07, -0.006 + 0.02 + 0.003, 0], abs=1.5e-3)
    assert 0.06 < agent.gripper.width < 0.09
    elliptic = jaw == "hinged"
    assert (config.robot.cone == "elliptic") == scene.model.opt.cone == elliptic
    assert config.robot.line_search_iterations == (50 if elliptic else None)


def test_an_arm_with_a_single_jaw_pushes_with_that_jaw_closed(tmp_path):
    description, scene, _ = desk_arm(tmp_path, "task=push")
    assert len(description.agents[0].joints) == 5 and "at 'tcp'" in describe_robot(scene)
    assert geometry.at_home(scene.model).joint("grip").qpos == pytest.approx(0.2, abs=0.01)


def test_the_goals_of_a_stiff_wrist_are_where_it_can_point_down(tmp_path):
    description, scene, _ = desk_arm(tmp_path, "task=lift", pitch=1.3)
    agent, (low, high) = description.agents[0], _goal_heights(scene)["height"]
    highest = 0.1 + 0.17 - 0.17 * np.sin(np.pi / 2 - 1.3) - 0.11  # with the upper arm upright
    assert 0.04 < low < high == agent.workspace.high[2] == pytest.approx(highest - 0.02, abs=0.02)
    tool = Tool(agent.hand, np.array(agent.tip), *np.array(agent.tool_axes))
    arm = Arm(scene.model, scene.model.key("home").qpos, tool, margin=0)
    for corner in itertools.product(*zip(agent.workspace.low, agent.workspace.high, strict=True)):
        assert arm.best_pose(np.maximum(corner, [-1, -1, 0.02]), 0) is not None
    with pytest.raises(UserError, match="points its tool down only up to"):
        _goal_heights(scene, [0.05, 0.3])


@pytest.mark.parametrize("floor", ['<geom type="plane" size="1 1 1" pos="0 0 -.7"/>', ""])
def test_an_arm_works_on_the_bench_of_its_file(tmp_path, floor):
    bench = '<geom name="bench" type="box" size=".15 .2 .02" pos=".25 0 .01"/>'
    description, scene, _ = desk_arm(tmp_path, "task=push", room=floor + bench)
    space, data = description.agents[0].workspace, geometry.at_home(scene.model)
    assert space.low[2] == 0.03 and space.low[0] >= 0.14 and not any(description.trial.values())
    mujoco.mj_step(scene.model, data, 20)
    assert data.joint("object_free").qpos[2] == pytest.approx(0.05, abs=1e-3)
    assert scene.model.geom(scene.ground).size[:2] == pytest.approx([0.15, 0.2])


def test_the_grasp_test_covers_the_sizes_and_masses_of_training():
    for factor, words in (
        ("size=[1,2.2]", "size x 2.2.* 8.8 cm"),
        ("mass=[1,200]", "12 kg, slips"),
    ):
        assert re.search(words, described(f"task.events.object.{factor}")[0].trial[HOLDS])


def test_a_round_mesh_is_measured_at_its_real_width(tmp_path):
    trimesh.creation.cylinder(0.0405, 0.04, sections=96).export(can := tmp_path / "can.stl")
    assert "8.1 cm wide" in described(f"task.scene.object.path={can}")[0].trial[HOLDS]


@pytest.mark.slow
def test_a_concave_mesh_has_its_true_mass_and_a_peg_enters_its_hole(tmp_path):
    (ring := trimesh.creation.annulus(0.011, 0.025, 0.02)).export(tmp_path / "ring.stl")
    (tmp_path / "ring.xml").write_text(
        '<mujoco><asset><mesh file="ring.stl"/></asset><worldbody><body pos="1 2 3" euler="0 0 30">'
        '<geom type="mesh" mesh="ring"/></body></worldbody></mujoco>'
    )
    peg = "+task.scene.peg={shape:cylinder,size:[0.009,0.03],pos:[0,1,0.1],motion:fixed}"
    for file, convex in (("ring.stl", False), ("ring.xml", False), ("ring.stl", True)):
        typed = f"task.scene.object.path={tmp_path / file}", f"+task.scene.object.convex={convex}"
        description, scene = described(*typed, peg)
        assert f"free, of {1e6 * ring.volume:.3g} g" in " ".join(description.changes)
        data = geometry.at_home(scene.model)
        data.joint("object_free").qpos[:3] = 0, 1, 0.15
        mujoco.mj_step(scene.model, data, 50)
        assert data.joint("object_free").qpos[2] == pytest.approx(
            0.14 if convex else 0.01, abs=2e-3
        )


@pytest.mark.slow
def test_a_cup_that_is_too_wide_for_the_gripper_can_be_held_by_its_wall(tmp_path):
    profile = [(0, 0), (0.05, 0), (0.05, 0.06), (0.046, 0.06), (0.046, 0.004), (0, 0.004)]
    trimesh.creation.revolve(profile, sections=24).export(cup := tmp_path / "cup.stl")
    description, scene = described(f"task.scene.object.path={cup}", "task.scene.object.mass=0.03")
    model, agent, data = scene.model, description.agents[0], geometry.at_home(scene.model)
    hand, joint = model.body(agent.hand).id, data.joint("object_free")
    beside = np.array(agent.tip) + np.array([0.02, 0.048]) @ agent.tool_axes
    joint.qpos[:3] = start = geometry.to_world(data, hand, beside)
    data.ctrl[:] = model.key("home").ctrl
    data.actuator("grip").ctrl = agent.gripper.closed
    for gravity in (0, -9.81):
        model.opt.gravity[2] = gravity
        mujoco.mj_step(model, data, 100)
    assert joint.qpos[:3] == pytest.approx(start, abs=0.01)
    assert data.joint("left_finger").qpos[0] < 0.005


def test_an_arm_without_fingers_is_told_what_it_lacks():
    with pytest.raises(UserError, match=r"needs a gripper.*robot=arm_gripper"):
        plan_of("task=lift", "robot=arm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("size=[0.05,0.05,0.02]", "10 cm wide"),
        ("size=[0.015,0.015,0.08]", "16 cm tall"),
        ("mass=8", "slips out"),
        ("hard=false", "sink"),
    ],
)
def test_an_object_that_cannot_be_held_fails_the_quick_test(setting, words):
    light = ["task.scene.object.mass=0.005"] * (words == "sink")
    assert words in described(f"task.scene.object.{setting}", *light)[0].trial[HOLDS]


@pytest.mark.slow
def test_an_object_that_would_start_inside_something_fails_the_quick_test(tmp_path):
    bench = '<worldbody><geom name="bench" type="box" size=".3 .05 .01" pos=".5 0 0"/>'
    (tmp_path / "arm.xml").write_text(ARM.replace("<worldbody>", bench))
    assert "inside 'bench'" in described(f"robot.path={tmp_path / 'arm.xml'}")[0].trial[CLEAR]
    huge = plan_of("task=push", "task.scene.object.size=[20,20,20]")[1]
    assert "40 x 40 x 40 m" in store.load_description(huge).trial[CLEAR]
    with pytest.raises(UserError, match="grasps names a free entity"):
        plan_of("task=lift", "task.scene.object.motion=fixed")


@pytest.mark.slow
def test_a_users_own_object_rests_on_the_table_with_its_origin_in_its_middle(tmp_path):
    mesh, mjcf = tmp_path / "my bär.STL", tmp_path / "peg.xml"
    trimesh.creation.box((30, 90, 40)).apply_translation((100, 0, 70)).export(mesh, "stl")
    mjcf.write_text(
        '<mujoco><worldbody><body pos="1 2 3"><freejoint/><geom type="box" size=".015 .045 .02" '
        'mass="0.2"/></body></worldbody></mujoco>'
    )
    for file, more, mass in ((mesh, ["scale=0.001", "mass=0.1"], 0.1), (mjcf, [], 0.2)):
        description, scene = described(*(f"task.scene.object.{k}" for k in (*more, f"path={file}")))
        model, body = scene.model, scene.model.body("object")
        data = geometry.posed(model, model.key("home").qpos)
        assert not description.trial[HOLDS] and body.subtreemass == pytest.approx(mass, rel=1e-4)
        assert geometry.half_sizes(model, body.id) == pytest.approx([0.015, 0.045, 0.02], abs=1e-4)
        assert data.xpos[body.id, 2] == pytest.approx(0.02, abs=1e-4)
        mujoco.mj_step(model, data, 20)
        assert np.abs(data.joint("object_free").qvel).max() < 0.01
    assert "0.001 if it is in mm" in described(f"task.scene.object.path={mesh}")[0].trial[HOLDS]
