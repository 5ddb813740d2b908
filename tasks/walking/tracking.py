"""Terms for velocity tracking: errors, rewards and markers."""

import jax
import jax.numpy as jnp

from rlpipe.env import kinematics
from rlpipe.env.state import State


def velocity_error(state: State) -> jax.Array:
    """The error of the base's velocity in x and y from the command; m/s, base frame."""
    return jnp.linalg.norm(state.base_lin_vel[:2] - state.commands["velocity"][:2])


def yaw_error(state: State) -> jax.Array:
    """The absolute error of the base's yaw rate from the command, in rad/s."""
    return jnp.abs(state.base_ang_vel[2] - state.commands["velocity"][2])


def track_velocity(state: State, width: float) -> jax.Array:
    """The reward exp(-`velocity_error` / `width`)."""
    return _closeness(velocity_error(state) / width)


def track_yaw_rate(state: State, width: float) -> jax.Array:
    """The reward exp(-`yaw_error` / `width`)."""
    return _closeness(yaw_error(state) / width)


def _closeness(error: jax.Array) -> jax.Array:
    """An exponential kernel. Unlike a Gaussian, it has a slope both near zero and far from it."""
    return jnp.exp(-error)


def commanded_arrow(state: State) -> jax.Array:
    """A marker arrow for the commanded velocity."""
    return _arrow(state, state.commands["velocity"][:2], lift=0.03)


def actual_arrow(state: State) -> jax.Array:
    """A marker arrow for the base's actual velocity."""
    return _arrow(state, state.base_lin_vel[:2], lift=0)


def _arrow(state: State, velocity: jax.Array, lift: float) -> jax.Array:
    """(2, 3): the ends of an arrow above the robot, as long as the distance covered in 0.7 s."""
    start = state.base_pos + jnp.array([0, 0, 0.85 * state.robot.info.height + lift])
    direction = kinematics.rotate(state.base_quat, jnp.append(velocity, 0)).at[2].set(0)
    return jnp.stack([start, start + 0.7 * direction])
