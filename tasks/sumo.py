"""Terms for two wrestlers, each trying to push the other's centre out of the ring.

The ring shrinks to nothing, since equal bodies could otherwise lean on each other for ever.
"""

import jax
import jax.numpy as jnp

from rlpipe.env.events import uniform
from rlpipe.env.state import State

BOUT_S = 10


def face_off(state: State, key: jax.Array) -> State:
    """A reset event that puts the first agent anywhere on a circle, and the second opposite."""
    draws = uniform(key, (-1, 1), (3,))
    angle = jnp.pi * draws[0]
    place = 0.6 * jnp.stack([jnp.cos(angle), jnp.sin(angle)])
    if state.index:
        place = 0.15 * draws[1:] - state.opponent.joint_pos
    return state.with_physics(qpos=state.qpos.at[state.robot.qpos_ids].set(place))


def own_motion(state: State) -> jax.Array:
    """The agent's position and velocity, its distance from the centre, and the ring's radius."""
    return jnp.hstack([state.joint_pos, state.joint_vel, _radius(state), _ring(state)])


def rival_motion(state: State) -> jax.Array:
    """The opponent's relative position and velocity, and its distance from the centre."""
    rival = state.opponent
    return jnp.concatenate(
        [rival.joint_pos - state.joint_pos, rival.joint_vel - state.joint_vel, _radius(rival)[None]]
    )


def lost(state: State) -> jax.Array:
    """Whether the agent is outside the ring, and at least as far out as its opponent."""
    return (_radius(state) > _ring(state)) & (_radius(state) >= _radius(state.opponent))


def won(state: State) -> jax.Array:
    """Whether the opponent has lost, and this agent has not."""
    return lost(state.opponent) & ~lost(state)


def outcome(state: State) -> jax.Array:
    """1 for a win, -1 for a loss, and otherwise 0."""
    return 1.0 * won(state) - lost(state)


def ground_gained(state: State) -> jax.Array:
    """How much nearer to the edge the opponent is than this agent, in m."""
    return _radius(state.opponent) - _radius(state)


def charge(state: State) -> jax.Array:
    """The scripted opponent: full force straight at the rival, and brake before the edge."""
    towards = state.opponent.joint_pos - state.joint_pos
    heading_out = jnp.linalg.norm(state.joint_pos + 0.3 * state.joint_vel) > _ring(state)
    direction = jnp.where(heading_out, -state.joint_pos, towards)
    return direction / (jnp.abs(direction).max() + 1e-6)


def ring_disc(state: State) -> jax.Array:
    """A marker for the ring: its centre and its present radius, in m."""
    return jnp.array([0, 0, 0.035, _ring(state)])


def _ring(state: State) -> jax.Array:
    """The ring's present radius, in m."""
    left = 1 - state.age * state.scene.control_dt / BOUT_S
    return state.scene.model.geom("ring").size[0] * left


def _radius(state: State) -> jax.Array:
    """The agent's distance from the centre, in m."""
    return jnp.linalg.norm(state.joint_pos)
