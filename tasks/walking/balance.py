"""Terms for the base's balance: penalties on its motion, a push, and the tests for a fall."""

import jax
import jax.numpy as jnp

from rlpipe.env import kinematics
from rlpipe.env.events import push, uniform
from rlpipe.env.state import State


def tilt(state: State) -> jax.Array:
    """The squared sine of the base's tilt from upright, or from the pitch of sloping ground."""
    if state.scene.is_level:
        return jnp.sum(jnp.square(state.projected_gravity[:2]))
    normal = jnp.append(-state.support.slope * kinematics.heading(state.base_quat)[0], 1)
    return jnp.sum(jnp.square(kinematics.unrotate(state.base_quat, normal)[:2])) / (normal @ normal)


def height_error(state: State) -> jax.Array:
    """The squared error of the base's height over its support, in standing heights."""
    return jnp.square(state.support.height / state.robot.info.height - 1)


def bounce(state: State) -> jax.Array:
    """The base's squared vertical velocity, in (m/s)^2."""
    return jnp.square(state.base_lin_vel[2])


def leap(state: State) -> jax.Array:
    """The base's squared upward velocity, in (m/s)^2.

    A robot that brakes on stiff legs vaults over them, and rolls in the air.
    """
    return jnp.square(jnp.maximum(state.base_lin_vel[2], 0))


def wobble(state: State) -> jax.Array:
    """The base's squared roll and pitch rates, in (rad/s)^2."""
    return jnp.sum(jnp.square(state.base_ang_vel[:2]))


def stumble(state: State, key: jax.Array, speed: float, spin: float) -> State:
    """An event for training only: a push of up to `speed` m/s, and `spin` rad/s of roll and pitch.

    Without it, a robot with more than two legs nears a fall too seldom to learn how to recover.
    """
    if not state.scene.training:
        return state
    start = state.robot.root[1] + 3
    kick = spin * uniform(jax.random.fold_in(key, 1), (-1, 1), (2,))
    state = push(state, key, speed)
    return state.with_physics(qvel=state.qvel.at[start : start + 2].add(kick))


def tipped(state: State, angle: float) -> jax.Array:
    """Whether the base is tilted by more than `angle` rad."""
    return -state.projected_gravity[2] < jnp.cos(angle)


def collapsed(state: State, share: float) -> jax.Array:
    """Whether the base is below a `share` of its standing height."""
    return state.support.height < share * state.robot.info.height
