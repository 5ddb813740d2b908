"""A URDF's joint limits mean what the specification says."""

import xml.etree.ElementTree as ET

import mujoco
import numpy as np
import pytest
from legged import Legged
from support import config_of

from rlpipe.errors import UserError
from rlpipe.robots.geometry import posed
from rlpipe.robots.load.source import load

KNEE, HIP = "front_left_knee", "front_left_hip"
ROBOT = config_of("robot=custom", "robot.path=x").robot


@pytest.fixture
def loaded(tmp_path):
    def of(root, config=ROBOT):
        ET.ElementTree(root).write(tmp_path / "robot.urdf")
        model = load(tmp_path / "robot.urdf", config, tmp_path, changes := []).compile()
        return model, "\n".join(changes)

    return of


def with_limit(name, kind="revolute", **sides):
    root = Legged().urdf()
    joint = root.find(f"joint[@name='{name}']")
    joint.set("type", kind)
    joint.find("origin").set("rpy", "0.1 0.2 0.3")
    joint.find("limit").attrib = {"effort": "20", "velocity": "20"} | sides
    return root


def names(model):
    return [model.joint(joint).name for joint in range(model.njnt)]


@pytest.mark.parametrize(("sides", "ends"), [({"lower": "-2"}, [-2, 0]), ({"upper": "1"}, [0, 1])])
def test_a_missing_side_is_zero(loaded, sides, ends):
    model, said = loaded(with_limit(KNEE, **sides))
    assert model.joint(KNEE).limited and model.joint(KNEE).range.tolist() == ends
    assert f"{KNEE} has one side only" in said


def test_a_missing_side_that_leaves_no_range_is_refused(loaded):
    with pytest.raises(UserError, match=f"{KNEE}' has no upper limit.*from 0.5 to 0"):
        loaded(with_limit(KNEE, lower="0.5"))


def test_a_continuous_joint_gets_no_second_side(loaded):
    assert not loaded(with_limit(KNEE, "continuous", upper="1"))[0].joint(KNEE).limited


@pytest.mark.parametrize(("kind", "at"), [("revolute", 0.6), ("revolute", 0), ("prismatic", 0.05)])
def test_equal_sides_lock_the_joint_there(loaded, kind, at):
    locked, said = loaded(with_limit(HIP, kind, lower=str(at), upper=str(at)))
    free = loaded(with_limit(HIP, kind, lower="-1", upper="1"))[0]
    data = mujoco.MjData(free)
    data.joint(HIP).qpos = at
    assert set(names(free)) - set(names(locked)) == {HIP} and f"{HIP} at {at}" in said
    ours, theirs = posed(locked, locked.qpos0), posed(free, data.qpos)
    np.testing.assert_allclose(ours.geom_xpos, theirs.geom_xpos, atol=1e-9)


def test_a_mimic_joint_follows_its_leader_whatever_its_limits(loaded):
    def mimicking(root):
        ET.SubElement(root.find(f"joint[@name='{KNEE}']"), "mimic", joint=HIP, multiplier="-2")
        return loaded(root)

    assert f"{KNEE} at -1.2" in mimicking(with_limit(HIP, lower="0.6", upper="0.6"))[1]
    assert KNEE in names(mimicking(with_limit(KNEE, lower="0", upper="0"))[0])


def test_placeholders_lock_nothing_and_say_so(loaded):
    blank = with_limit(KNEE, lower="0", upper="0", effort="0", velocity="0")
    none_stated = Legged().urdf()
    for limit in none_stated.iter("limit"):
        limit.attrib.update(lower="0", upper="0")
    for model, said in map(loaded, (blank, none_stated)):
        assert model.njnt == 12 and not model.joint(KNEE).limited and "placeholders" in said


def test_a_range_in_the_config_keeps_a_joint_from_being_locked(loaded):
    config = ROBOT.model_copy(update={"joint_range": {".*_knee": (-2, 0)}})
    assert KNEE in names(loaded(with_limit(KNEE, lower="0", upper="0"), config)[0])
