"""Terms that say where a robot's feet go, from its gait's clock and the command."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.env.terms import only_if
from rlpipe.tasks.walking import gait_cycles, if_it_steps, is_biped, velocity_error


def _reach(state: State) -> jax.Array:
    """Per foot: from -1 at lift-off to 1 at touchdown, and evenly back on the ground."""
    phase = gait_cycles(state) % 1
    return jnp.where(phase < 0.5, -jnp.cos(2 * jnp.pi * phase), 3 - 4 * phase)


def _from_heading(state: State, vectors: jax.Array) -> jax.Array:
    """(n, 3) in the world's frame, as (n, 2): ahead and to the left, along the ground."""
    return jnp.sum(vectors[:, None, :2] * kinematics.heading(state.base_quat), axis=2)


@if_it_steps
def stride_error(state: State, fades_below: float = 0) -> jax.Array:
    """m/s. How far the feet are from the places of a gait that would follow the command.

    Those are about the feet's own middle, so the robot is free to shift them all for its balance.
    On more legs than two, the best gait is not quite that one. So there the term is only a hint,
    and shrinks with the velocity error once that is under `fades_below` m/s.
    """
    info, home, command = state.robot.info, state.robot.footprint, state.commands["velocity"]
    feet = state.bodies([foot.body for foot in info.feet])
    places = _from_heading(state, feet.shifted(state.robot.soles).pos)
    velocity = command[:2] + command[2] * np.stack([-home[:, 1], home[:, 0]], axis=1)
    # A biped's sidestep needs a wider stance, or its legs would meet.
    wider = jnp.abs(command[1]) / 2 * np.sign(home) * np.array([0, is_biped(state.robot)])
    gaps = (places - home) / (info.gait_period / 4) - _reach(state)[:, None] * velocity - wider
    error = jnp.mean(jnp.linalg.norm(gaps - gaps.mean(axis=0), axis=1))
    if is_biped(state.robot) or not fades_below:
        return error
    return error * jnp.minimum(velocity_error(state) / fades_below, 1)


@only_if(is_biped)
def foot_heading_error(state: State) -> jax.Array:
    """rad/s. How far a biped's feet point from where the commanded turn would have them."""
    info = state.robot.info
    feet = state.bodies([foot.body for foot in info.feet])
    toes = kinematics.rotate(feet.quat, jnp.asarray(state.robot.toes))
    ahead, left = _from_heading(state, toes).T
    rates = jnp.arctan2(left, ahead) / (info.gait_period / 4)
    return jnp.mean(jnp.abs(rates - _reach(state) * state.commands["velocity"][2]))
