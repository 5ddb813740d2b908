import mujoco
import numpy as np
import pytest
from support import plan_of, quick

from rlpipe.env import actions
from rlpipe.env.task.tool_control import DAMPING_M, ToolChain, least_squares
from rlpipe.robots import geometry
from rlpipe.scene.scene import open_scene


@pytest.fixture(scope="module")
def robot():
    config, model = plan_of("task=lift")
    return open_scene(model, config.environment).robots[0]


def tool_of(robot, data):
    hand = data.body(robot.info.hand)
    rotation = hand.xmat.reshape(3, 3)
    return hand.xpos + rotation @ robot.info.tip, rotation @ robot.info.tool_axes[0]


def test_least_squares_are_numpys():
    rng = np.random.default_rng(0)
    matrix, target = rng.normal(size=(6, 7)).astype("f"), rng.normal(size=6).astype("f")
    stacked = np.vstack([matrix, DAMPING_M * np.eye(7)]), np.append(target, np.zeros(7))
    found = quick(least_squares)(matrix, target)
    np.testing.assert_allclose(found, np.linalg.lstsq(*stacked)[0], atol=1e-5)


def test_the_jacobian_is_mujocos(robot):
    model, moved = robot.model, np.random.default_rng(0).uniform(-0.7, 0.7, 6).astype("f")
    qpos = model.key("home").qpos.copy()
    qpos[robot.qpos_ids] += moved
    data, wanted = geometry.posed(model, qpos), np.zeros((6, model.nv))
    tip, pointing = tool_of(robot, data)
    mujoco.mj_jac(model, data, wanted[:3], wanted[3:], tip, model.body(robot.info.hand).id)
    jacobian, found = quick(ToolChain(robot).jacobian)(moved)
    np.testing.assert_allclose(jacobian, wanted[:, robot.dof_ids], atol=1e-5)
    np.testing.assert_allclose(found, pointing, atol=1e-5)


def test_the_tool_moves_as_asked_and_keeps_pointing_down(robot):
    model, term = robot.model, actions.tool_velocity(robot, speed=0.2, turn=1, control_dt=0.04)
    control, home, places = quick(term.control), model.key("home"), []
    data = geometry.posed(model, home.qpos)
    for _ in range(21):
        moved = np.float32(data.qpos[robot.qpos_ids] - robot.default_pose)
        data.ctrl[:] = home.ctrl
        data.ctrl[robot.actuator_ids] += control(np.float32([-0.5, 1, 0.5, 1]), moved)
        mujoco.mj_step(model, data, 4)
        places.append(tool_of(robot, data)[0])
    assert (places[20] - places[10]) / 0.4 == pytest.approx([-0.1, 0.2, 0.1], abs=0.04)
    assert tool_of(robot, data)[1][2] < -0.99
