"""Domain randomisation and motor models, on robots whose actuators are not plain joint servos."""

import jax
import legged
import mujoco
import numpy as np
import pytest
from legged import Legged
from support import env_of

from rlpipe.env import events
from rlpipe.errors import UserError

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    """A robot on wheels whose knees are driven by cables, with a mocap body beside it."""
    root = legged.with_cables(Legged(wheels=True).mjcf(), radius=-0.03)
    robot = legged.written(root, tmp_path_factory.mktemp("robot"))
    ball = "+task.scene.ball={shape:sphere,size:[0.1],pos:[2,0,1],motion:mocap}"
    return env_of(*robot, ball, worlds=1).task.blank()


def test_random_gains_leave_a_wheel_at_its_commanded_speed(state):
    tuned = events.randomize_gains(state, KEY, kp=[2, 2], kd=[0.5, 0.5])
    robot, gain = state.robot, state.scene.model.actuator_gainprm[:, 0]
    wheels, legs = robot.actuator_ids[~robot.has_angle], robot.actuator_ids[robot.has_angle]
    gains, biases = (np.asarray(tuned.field(f"actuator_{name}prm")) for name in ("gain", "bias"))
    assert len(wheels) == 4
    np.testing.assert_allclose(gains[wheels, 0], gain[wheels] / 2, rtol=1e-6)
    np.testing.assert_allclose(gains[wheels, 0], -biases[wheels, 2], rtol=1e-6)
    np.testing.assert_allclose(gains[legs, 0], 2 * gain[legs], rtol=1e-6)


def test_speed_limits_the_driving_torque_whichever_way_a_cable_is_wound(state):
    model, ids = state.scene.model, state.robot.actuator_ids
    moving = state.with_physics(qvel=state.qvel.at[state.robot.dof_ids].set(15))
    data = mujoco.MjData(model)
    data.qpos, data.qvel = moving.qpos, moving.qvel
    mujoco.mj_forward(model, data)
    forwards = data.actuator_velocity[ids, None] > 0
    assert 0 < forwards.sum() < len(ids)
    limits = events.torque_speed_limit(moving, KEY, no_load_speed=30).field("actuator_forcerange")
    expected = model.actuator_forcerange[ids] * np.where(forwards, [1, 0.5], [0.5, 1])
    np.testing.assert_allclose(limits[ids], expected, rtol=1e-6)


def test_names_pick_the_rows_of_any_field_of_joints_or_bodies(state):
    def changed(field, names):
        after = events.randomize(state, KEY, field, (1, 1), "add", names).field(field)
        return np.unique(np.nonzero(np.asarray(after != state.field(field)))[0]).tolist()

    robot = state.robot
    assert changed("qpos0", "joints") == changed("qpos_spring", "joints") == sorted(robot.qpos_ids)
    assert changed("qfrc_applied", "joints") == changed("dof_damping", "joints")
    assert changed("dof_damping", "joints") == sorted(robot.dof_ids)
    assert changed("xfrc_applied", "base") == changed("body_mass", "base") == [robot.base]
    assert changed("mocap_pos", "ball") == [0]
    with pytest.raises(UserError, match="nothing is called"):
        changed("mocap_pos", "base")
    with pytest.raises(UserError, match="Use columns"):
        changed("opt.gravity", "z")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("rlpipe.env.observations.command", "the task has no commands"),
        ("rlpipe.tasks.walking.foot_height", "the robot has no feet"),
    ],
)
def test_a_term_says_what_the_task_lacks(term, message):
    with pytest.raises(UserError, match=message):
        env_of("task=cartpole", f"+task.observations.critic.mine={{_target_:{term}}}")
