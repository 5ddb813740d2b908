"""Observation terms for any robot. Each gives raw SI units."""

import jax

from rlpipe.env.state import State
from rlpipe.robots.robot import Robot


def base_lin_vel(state: State) -> jax.Array:
    """The base's linear velocity (3,) in m/s, base frame."""
    return state.base_lin_vel


def base_ang_vel(state: State) -> jax.Array:
    """The base's angular velocity (3,) in rad/s, base frame."""
    return state.base_ang_vel


def projected_gravity(state: State) -> jax.Array:
    """The direction of gravity (3,), a unit vector in the base frame."""
    return state.projected_gravity


def base_height(state: State) -> jax.Array:
    """The base's height above the ground, in m."""
    return state.base_height


def joint_pos(state: State) -> jax.Array:
    """Joint positions minus the default pose, with the encoders' bias. A wheel's is zero."""
    return without_wheels(
        state.robot, state.joint_pos - state.robot.default_pose + state.agent.encoder_bias
    )


def without_wheels(robot: Robot, angles: jax.Array) -> jax.Array:
    """The joints' angles, with zeros for those of wheels."""
    return angles * robot.has_angle.astype("float32") if robot.info.wheels else angles


def without_arm(robot: Robot, values: jax.Array) -> jax.Array:
    """Values of the joints, without those of an arm that a legged robot carries."""
    return values[~robot.in_carried_arm] if robot.in_carried_arm.any() else values


def joint_vel(state: State) -> jax.Array:
    """Joint velocities, in rad/s or m/s."""
    return state.joint_vel


def last_action(state: State) -> jax.Array:
    """The latest action, after clipping."""
    return state.action


def command(state: State) -> jax.Array:
    """All commands, joined in the order of their names."""
    return state.command


def sensor(state: State, name: str) -> jax.Array:
    """The reading of a MuJoCo sensor that `robot.sensors` lists."""
    return state.sensor(name)


def depth(state: State, camera: str) -> jax.Array:
    """The latest image of one of `task.cameras`; see `State.depth`."""
    return state.depth(camera)
