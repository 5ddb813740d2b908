"""The terms of legged_gym's task that `walking` lacks. They sum over the joints."""

import jax
import jax.numpy as jnp

from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.tasks.walking.tracking import velocity_error, yaw_error

SPEEDS = "joint_vel_before"


def tracking_lin_vel(state: State, sigma: float) -> jax.Array:
    """The reward exp(-error^2 / sigma) for the velocity error in m/s."""
    return jnp.exp(-jnp.square(velocity_error(state)) / sigma)


def tracking_ang_vel(state: State, sigma: float) -> jax.Array:
    """The reward exp(-error^2 / sigma) for the yaw rate's error in rad/s."""
    return jnp.exp(-jnp.square(yaw_error(state)) / sigma)


def torques(state: State) -> jax.Array:
    """The sum of the motors' squared torques, in (N m)^2."""
    return jnp.sum(jnp.square(state.actuator_force))


def remember_joint_vel(state: State, key: jax.Array) -> State:
    """A step event that keeps the joints' speeds from before the step, for `dof_acc`."""
    return state.remember(SPEEDS, state.joint_vel)


def dof_acc(state: State) -> jax.Array:
    """The sum of the joints' squared mean accelerations over the control step, in (rad/s^2)^2."""
    if SPEEDS not in state.memory:
        raise UserError("it needs the step event rlpipe.tasks.walking.standard.remember_joint_vel.")
    return jnp.sum(jnp.square((state.joint_vel - state.recall(SPEEDS)) / state.scene.control_dt))


def action_rate(state: State) -> jax.Array:
    """The squared change of the action."""
    return jnp.sum(jnp.square(state.action - state.previous_action))


def touches(state: State, contact: str) -> jax.Array:
    """Whether any member of a declared contact touches."""
    return state.contact(contact).touch.any()
