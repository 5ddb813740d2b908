"""Reward terms for any robot. They average over joints, so that one weight suits all robots."""

import jax
import jax.numpy as jnp

from rlpipe.env.observations import without_wheels
from rlpipe.env.state import State


def alive(state: State) -> jax.Array:
    return 1.0 - state.terminated


def action_rate(state: State) -> jax.Array:
    return jnp.mean(jnp.square(state.action - state.previous_action))


def effort(state: State) -> jax.Array:
    """Squared share of the torque limits."""
    return jnp.mean(jnp.square(state.actuator_force / state.robot.effort_limits))


def pose_error(state: State) -> jax.Array:
    """rad^2 from the default pose."""
    return jnp.mean(
        jnp.square(without_wheels(state.robot, state.joint_pos - state.robot.default_pose))
    )
