"""Reward terms for any robot. They average over joints, so that one weight suits all robots."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.observations import without_wheels
from rlpipe.env.state import State


def alive(state: State) -> jax.Array:
    return 1.0 - state.terminated


def fall(state: State) -> jax.Array:
    """Its weight is what a termination earns, once. A time-out is none."""
    return state.terminated / state.scene.control_dt


def action_rate(state: State) -> jax.Array:
    return jnp.mean(jnp.square(state.action - state.previous_action))


def action_excess(state: State, free: float) -> jax.Array:
    """By how much the actions pass `free`. Far past an action's bound, nothing is explored."""
    return jnp.mean(jnp.maximum(jnp.abs(state.action) - free, 0))


def effort(state: State) -> jax.Array:
    """Squared share of the torque limits."""
    return jnp.mean(jnp.square(state.actuator_force / state.robot.effort_limits))


def pose_error(state: State) -> jax.Array:
    """rad^2 from the default pose."""
    return jnp.mean(
        jnp.square(without_wheels(state.robot, state.joint_pos - state.robot.default_pose))
    )


def torque(state: State) -> jax.Array:
    """(N m)^2, of the motors."""
    return jnp.mean(jnp.square(state.actuator_force))


def energy(state: State) -> jax.Array:
    """W of mechanical power. Braking costs as much as driving."""
    return jnp.mean(jnp.abs(state.actuator_force * (state.robot.moments @ state.qvel)))


def joint_acceleration(state: State) -> jax.Array:
    """(rad/s^2)^2, in the last substep."""
    return jnp.mean(jnp.square(state.physics.qacc_warmstart[state.robot.dof_ids]))


def joint_limits(state: State, margin: float = 0.05) -> jax.Array:
    """rad by which the joints are inside the outer `margin` of their ranges, at either end.

    The default pose is never penalised, however near to a limit it is.
    """
    robot, model = state.robot, state.scene.model
    (low, high), limited = model.jnt_range[robot.joint_ids].T, model.jnt_limited[robot.joint_ids]
    lowest = jnp.minimum(low + margin * (high - low), robot.default_pose)
    highest = jnp.maximum(high - margin * (high - low), robot.default_pose)
    beyond = jnp.maximum(lowest - state.joint_pos, 0) + jnp.maximum(state.joint_pos - highest, 0)
    return jnp.mean(beyond * limited.astype(np.float32))


def unwanted_contacts(state: State, contact: str) -> jax.Array:
    """How many bodies or geoms of a declared contact touch."""
    return jnp.sum(state.contact(contact).touch)


def contact_force(state: State, contact: str, free: float = 1.0) -> jax.Array:
    """The forces on a declared contact's rows beyond `free`, summed, all in the robot's weights."""
    model = state.scene.model
    weight = model.body_subtreemass[state.robot.base] * np.linalg.norm(model.opt.gravity)
    forces = jnp.linalg.norm(state.contact(contact).force, axis=1) / (weight or 1)
    return jnp.sum(jnp.maximum(forces - free, 0))
