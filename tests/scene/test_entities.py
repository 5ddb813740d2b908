"""What belongs to the robot, and what to the scenery."""

import jax
import mujoco
import pytest
from support import env_of, plan_of, scene_of

from rlpipe.config.validate import updated
from rlpipe.env import events
from rlpipe.scene.build import build_model
from rlpipe.scene.report import describe_robot
from rlpipe.scene.scene import open_scene

TAIL = """<mujoco><compiler angle="radian"/><worldbody><body name="root"><geom size="0.01"/>
<body name="tip"><joint name="wag" axis="0 0 1" range="-1 1"/>
<geom type="capsule" size="0.01" fromto="0 0 0 -0.15 0 0"/></body></body></worldbody>{}</mujoco>"""
MOTOR = '<actuator><motor name="wag" joint="wag" ctrlrange="-3 3"/></actuator>'
URDF = """<robot name="tail"><link name="root"/><link name="tip"><collision><origin xyz="-0.1 0 0"/>
<geometry><sphere radius="0.02"/></geometry></collision></link><joint name="wag" type="revolute">
<parent link="root"/><child link="tip"/><axis xyz="0 0 1"/>
<limit lower="-1" upper="1" effort="3" velocity="9"/></joint></robot>"""
BALL = "task.scene.ball={shape:sphere,size:0.1,mass:50,pos:[1,0,0.1]}"


def with_tail(file, text, whole_body=True):
    file.write_text(text)
    tail = f"task.scene.tail={{path:'{file}',attach_to:trunk,pos:[-0.25,0,0.05]}}"
    config, model = plan_of("robot=quadruped", "robot.kp=40", tail, f"task.whole_body={whole_body}")
    return config, open_scene(model, config.environment)


@pytest.mark.parametrize(("name", "text"), [("a.xml", TAIL.format(MOTOR)), ("a.urdf", URDF)])
def test_the_whole_body_includes_an_attached_entity_s_motors(tmp_path, name, text):
    config, scene = with_tail(tmp_path / name, text)
    robot, data = scene.robots[0], mujoco.MjData(scene.model)
    assert robot.joints[12:] == ["tail_wag"] and robot.effort_limits[12] == 3
    assert robot.info.mirror[12] == (12, -1) and config.ppo.symmetry
    mujoco.mj_resetDataKeyframe(scene.model, data, 0)
    data.ctrl[robot.actuator_ids[12]] += 0.5 * robot.info.action_scale[12]
    mujoco.mj_step(scene.model, data, 200)
    assert data.joint("tail_wag").qpos[0] == pytest.approx(0.3, abs=0.02)

    inferred = config.robot.model_dump()
    assert "tail_wag" not in inferred["joints"]
    keys = {f"robot.{key}": inferred[key] for key in ("joints", "kp", "kd", "default_pose")}
    assert (
        build_model(updated(config, keys).environment, tmp_path / "again").agents[0].joints
        == robot.joints
    )


@pytest.mark.parametrize(("motor", "whole_body"), [(MOTOR, False), ("", True)])
def test_otherwise_its_joints_are_not_the_policy_s(tmp_path, motor, whole_body):
    scene = with_tail(tmp_path / "a.xml", TAIL.format(motor), whole_body)[1]
    assert len(scene.robots[0].joints) == 12


def test_scenery_is_no_part_of_the_robot():
    alone, beside = (scene_of("robot=quadruped", *b) for b in ([], [BALL]))
    assert f"Robot: {alone.model.body_mass.sum():.1f} kg, 18 DoF" in describe_robot(beside)
    assert (beside.model.actuator_gainprm == alone.model.actuator_gainprm).all()
    state, key = env_of("robot=quadruped", BALL).task.blank(), jax.random.key(0)
    loaded = events.payload(state, key, (0.5, 0.5)).field("body_mass")
    assert loaded.sum() == pytest.approx(1.5 * alone.model.body_mass.sum() + 50, rel=1e-5)
    doubled = events.randomize(state, key, "body_mass", (2, 2), names="robot").field("body_mass")
    assert doubled.sum() == pytest.approx(2 * alone.model.body_mass.sum() + 50, rel=1e-5)
