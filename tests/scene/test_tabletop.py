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
from rlpipe.scene.objects.tabletop import CLEAR
from rlpipe.scene.report import describe_robot
from rlpipe.scene.scene import open_scene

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
    return store.load_description(model), open_scene(model, config)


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
    ("file", "width"),
    [
        ("i2rt_yam/yam.xml", 0.075),
        ("panda_description/urdf/panda_arm_hand.urdf", 0.08),
        ("ur5e_gripper/ur5e_gripper.xml", 0.085),
    ],
)
def test_real_grippers_need_only_a_path(file, width):
    description, scene = described(*real_robot(file))
    agent = description.agents[0]
    assert (
        scene.model.geom_group[scene.model.geom_bodyid == scene.model.body(agent.hand).id].min() < 3
    )
    assert agent.gripper.width == pytest.approx(width, abs=4e-3)
    assert not any(description.trial.values()) and agent.workspace.high[2] > 0.3
    assert not [change for change in description.changes if "world/" in change]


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
