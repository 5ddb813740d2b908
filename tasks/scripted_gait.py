"""A scripted gait for more than two legs, as a target for imitation. On its own it often falls."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env.state import State
from rlpipe.robots.geometry import posed
from rlpipe.robots.robot import Robot
from rlpipe.tasks.footfalls import planned_places, reach
from rlpipe.tasks.walking.feet import turning
from rlpipe.tasks.walking.gait import gait_cycles, gait_period
from rlpipe.tasks.walking.stopping import resting, standing
from rlpipe.tasks.walking.tracking import velocity_error

# Fitted to Go1 and the built-in quadruped. The rules are scaled by a robot's size and gait period.
STRIDE, LIFT, LOAD = 0.85, 0.6, 1.4  # times the planned stride, the swing height, a foot's load
# Feedback gains, in quarters of the gait period.
SPEED_GAIN, LANDING_GAIN, YAW_GAIN, TILT_DAMPING, CROUCH = 1.5, 0.6, 0.8, 0.3, 0.5
MAX_CHANGE = 0.55  # m/s; the largest velocity error that the feedback acts on
IK_DAMPING = 0.05  # of the least-squares inverse kinematics, in standing heights


def scripted_action(state: State) -> jax.Array:
    """An action for `joint_position` that follows the gait's clock, until the robot is at rest.

    As in Raibert's hoppers, the feet go ahead to brake and behind to speed up. A stop from full
    speed needs that too, and a crouch: on stiff legs, two such stops in three end in a fall.
    """
    robot, info = state.robot, state.robot.info
    kp, kd = robot.gains
    stated = np.isin(robot.joints, info.damped) * robot.model.dof_damping[robot.dof_ids]
    lag_s = np.median((kd + stated) / kp).item() + state.scene.control_dt * (
        0.5 + state.agent.latency
    )
    cycles = gait_cycles(state) + lag_s / gait_period(state)
    swing = jnp.sin(2 * jnp.pi * cycles) * ~resting(state)
    places = _places(state, cycles)
    heights = LIFT * info.swing_height * jnp.maximum(swing, 0)
    heights -= jnp.sum(jnp.square(places), axis=1) / (2 * info.height)  # a leg swings in an arc
    sinking = jnp.sum(turning(robot) * state.base_ang_vel[:2], axis=1)  # m/s, of each hip
    crouch = CROUCH * jnp.minimum(velocity_error(state), 1) * standing(state)
    heights += (crouch - TILT_DAMPING * sinking) * gait_period(state) / 4
    wishes = jnp.column_stack([places, heights, LOAD * jnp.clip(-3 * swing, -1, 1)])
    return jnp.sum(_actions(robot) * wishes, axis=(1, 2))


def _places(state: State, cycles: jax.Array) -> jax.Array:
    """(feet, 2): the feet's target x and y from the footprint, in m."""
    robot, command, velocity = state.robot, state.commands["velocity"], state.base_lin_vel[:2]
    excess = jnp.clip(velocity - command[:2], -MAX_CHANGE, MAX_CHANGE)
    places = STRIDE * planned_places(robot, jnp.append(velocity - excess, command[2]), cycles)
    places += LANDING_GAIN * jnp.maximum(reach(cycles), 0)[:, None] * excess
    twist = YAW_GAIN * (state.base_ang_vel[2] - command[2]) * (cycles % 1 >= 0.5)
    places += twist[:, None] * turning(robot)
    return (places * ~resting(state) + SPEED_GAIN * excess) * gait_period(state) / 4


@functools.cache
def _actions(robot: Robot) -> np.ndarray:
    """(joints, feet, 4): the linear map from the feet's displacements and loads to the action.

    The first three columns move a foot 1 m ahead, left and up from the default pose. The last bears
    its share of the robot's weight.
    """
    model, joints = robot.model, len(robot.joints)
    data = posed(model, model.key("home").qpos)
    speeds = np.zeros((joints, model.nv))  # of all joints, when one is driven
    for row, follows in zip(speeds, robot.followers, strict=True):
        mujoco.mj_differentiatePos(model, row, 1e-3, data.qpos, data.qpos + 1e-3 * follows)
    speeds[np.arange(joints), robot.dof_ids] = 1
    soles = np.zeros((len(robot.soles), 3, model.nv))
    for rows, body, sole in zip(soles, robot.foot_ids, robot.soles, strict=True):
        point = data.xpos[body] + data.xmat[body].reshape(3, 3) @ sole
        mujoco.mj_jac(model, data, rows, None, point, body)
    jacobian = (data.xmat[robot.base].reshape(3, 3).T @ soles @ speeds.T).reshape(-1, joints)
    damped = jacobian.T @ jacobian + (IK_DAMPING * robot.info.height) ** 2 * np.eye(joints)
    moments = robot.moments @ speeds.T
    moves = (moments @ np.linalg.solve(damped, jacobian.T)).reshape(joints, -1, 3)
    share = model.body_subtreemass[robot.base] * model.opt.gravity[2] / len(soles)
    pushes = np.linalg.pinv(moments.T) @ jacobian[2::3].T * share / robot.gains[0][:, None]
    scales = np.reshape(robot.info.action_scale, (-1, 1, 1))
    return (np.dstack([moves, pushes]) / scales).astype(np.float32)
