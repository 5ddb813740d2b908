"""Reward terms for any robot. They average over joints, so that one weight suits all robots."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.observations import without_arm, without_wheels
from rlpipe.env.state import State


def alive(state: State) -> jax.Array:
    """One, except in a step that terminates the episode."""
    return 1.0 - state.terminated


def fall(state: State) -> jax.Array:
    """1 / control_dt at a termination, which thus earns the weight once. Zero at a time-out."""
    return state.terminated / state.scene.control_dt


def action_rate(state: State) -> jax.Array:
    """The mean squared change of the action since the step before."""
    return jnp.mean(jnp.square(state.action - state.previous_action))


def action_excess(state: State, free: float) -> jax.Array:
    """The mean excess of the actions' size over `free`. A clipped action explores nothing."""
    return jnp.mean(jnp.maximum(jnp.abs(state.action) - free, 0))


def effort(state: State) -> jax.Array:
    """The mean squared torque, as a share of each motor's limit."""
    return jnp.mean(jnp.square(state.actuator_force / state.robot.effort_limits))


def pose_error(state: State) -> jax.Array:
    """The mean squared distance from the default pose, in rad^2, apart from a carried arm."""
    away = without_wheels(state.robot, state.joint_pos - state.robot.default_pose)
    return jnp.mean(jnp.square(without_arm(state.robot, away)))


def torque(state: State) -> jax.Array:
    """The mean squared motor torque, in (N m)^2."""
    return jnp.mean(jnp.square(state.actuator_force))


def energy(state: State) -> jax.Array:
    """The mean mechanical power, in W. Braking costs as much as driving."""
    return jnp.mean(jnp.abs(state.actuator_force * (state.robot.moments @ state.qvel)))


def joint_acceleration(state: State) -> jax.Array:
    """The mean squared joint acceleration in the last substep, in (rad/s^2)^2."""
    return jnp.mean(jnp.square(state.physics.qacc_warmstart[state.robot.dof_ids]))


def joint_limits(state: State, margin: float = 0.05) -> jax.Array:
    """The mean distance in rad that joints are into the outer `margin` of their ranges.

    The default pose is never penalised, however near to a limit it is.
    """
    robot, model = state.robot, state.scene.model
    (low, high), limited = model.jnt_range[robot.joint_ids].T, model.jnt_limited[robot.joint_ids]
    lowest = jnp.minimum(low + margin * (high - low), robot.default_pose)
    highest = jnp.maximum(high - margin * (high - low), robot.default_pose)
    beyond = jnp.maximum(lowest - state.joint_pos, 0) + jnp.maximum(state.joint_pos - highest, 0)
    return jnp.mean(beyond * limited.astype(np.float32))


def unwanted_contacts(state: State, contact: str) -> jax.Array:
    """The number of bodies or geoms in a declared contact's first set that are in contact."""
    return jnp.sum(state.contact(contact).touch)


def contact_force(state: State, contact: str, free: float = 1.0) -> jax.Array:
    """The sum of a declared contact's forces beyond `free`, in units of the robot's weight."""
    model = state.scene.model
    weight = model.body_subtreemass[state.robot.base] * np.linalg.norm(model.opt.gravity)
    forces = jnp.linalg.norm(state.contact(contact).force, axis=1) / (weight or 1)
    return jnp.sum(jnp.maximum(forces - free, 0))
