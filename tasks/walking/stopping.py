"""Terms for a robot that is told to stand still."""

import jax
import jax.numpy as jnp

from rlpipe.env.observations import without_arm, without_wheels
from rlpipe.env.state import State
from rlpipe.env.task.sensing import at_rest

BRAKING_SPEED = 0.2  # m/s; a robot that is told to stand counts as stopped below this


def standing(state: State) -> jax.Array:
    """Whether the command is to stand still."""
    return at_rest(state.commands.get("velocity", jnp.ones(1)))[0]


def resting(state: State) -> jax.Array:
    """Whether the robot is told to stand, and has slowed. Until then, it brakes by stepping."""
    return standing(state) & (jnp.linalg.norm(state.base_lin_vel[:2]) < BRAKING_SPEED)


def _settled(state: State) -> jax.Array:
    """A gate that is 1 once a robot has stopped on command. It is 0 while the robot brakes."""
    speed = jnp.linalg.norm(state.base_lin_vel[:2])
    return standing(state) * jnp.clip(1.5 - speed / BRAKING_SPEED, 0, 1)


def stand_still(state: State, ahead_s: float = 0.1) -> jax.Array:
    """The joints' mean of |offset from the default pose| + `ahead_s` * |velocity|, in rad.

    It applies only once the robot has stopped on command. With a penalty on velocity alone, a robot
    would freeze in mid-stride.
    """
    away = without_wheels(state.robot, state.joint_pos - state.robot.default_pose)
    restless = without_arm(state.robot, jnp.abs(away) + ahead_s * jnp.abs(state.joint_vel))
    return _settled(state) * jnp.mean(restless)


def idle_action(state: State) -> jax.Array:
    """The mean absolute action, once stopped on command. Legs that push make the feet creep."""
    per_joint = len(state.action) == len(state.robot.joints)
    action = without_arm(state.robot, state.action) if per_joint else state.action
    return _settled(state) * jnp.mean(jnp.abs(action))


def braking(state: State) -> jax.Array:
    """A penalty of up to 1 while a robot that is told to stand is moving.

    A moving robot is spared `stand_still` and `idle_action`. Unless this term costs more, it learns
    to drift.
    """
    return standing(state) - _settled(state)
