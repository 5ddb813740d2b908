"""Observation terms for any robot. Each gives raw SI units."""

import jax

from rlpipe.env.state import State


def base_lin_vel(state: State) -> jax.Array:
    return state.base_lin_vel


def base_ang_vel(state: State) -> jax.Array:
    return state.base_ang_vel


def projected_gravity(state: State) -> jax.Array:
    return state.projected_gravity


def base_height(state: State) -> jax.Array:
    return state.base_height


def joint_pos(state: State) -> jax.Array:
    """Minus the default pose, as the encoders read it."""
    return state.joint_pos - state.robot.default_pose + state.agent.encoder_bias


def joint_vel(state: State) -> jax.Array:
    return state.joint_vel


def last_action(state: State) -> jax.Array:
    return state.action


def command(state: State) -> jax.Array:
    return state.command


def sensor(state: State, name: str) -> jax.Array:
    return state.sensor(name)
