"""Terms that say where a robot's feet go, from its gait's clock and the command."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.env.terms import only_if
from rlpipe.scene.scene import Robot
from rlpipe.tasks.walking import gait_cycles, if_it_steps, is_biped, resting, velocity_error

STEP_WIDTH = 0.5  # of a walking biped, as a share of the width at which it stands


def reach(cycles: jax.Array) -> jax.Array:
    """Per foot: from -1 at lift-off to 1 at touchdown, and evenly back on the ground."""
    phase = cycles % 1
    return jnp.where(phase < 0.5, -jnp.cos(2 * jnp.pi * phase), 3 - 4 * phase)


def turning(robot: Robot) -> np.ndarray:
    """(feet, 2): m/s of the footprint per rad/s of yaw."""
    return np.stack([-robot.footprint[:, 1], robot.footprint[:, 0]], axis=1)


def planned_places(robot: Robot, command: jax.Array, cycles: jax.Array) -> jax.Array:
    """(feet, 2): ahead and left of the footprint, in m per quarter of the gait period."""
    velocity = command[:2] + command[2] * turning(robot)
    places = reach(cycles)[:, None] * velocity
    if not is_biped(robot):
        return places
    # It sways less with its feet near the midline. A sidestep needs room, or its legs would meet.
    sides = robot.footprint[:, 1] - robot.footprint[:, 1].mean()
    inward = (1 - STEP_WIDTH) * sides / (robot.info.gait_period / 4)
    return places.at[:, 1].add(jnp.abs(command[1]) * np.sign(sides) - inward)


def _from_heading(state: State, vectors: jax.Array) -> jax.Array:
    """(n, 3) in the world's frame, as (n, 2): ahead and to the left, along the ground."""
    return jnp.sum(vectors[:, None, :2] * kinematics.heading(state.base_quat), axis=2)


@if_it_steps
def stride_error(state: State, fades_below: float = 0, biped_factor: float = 1) -> jax.Array:
    """m/s. How far the feet are from the places of a gait that would follow the command.

    Those are about the feet's own middle, so the robot is free to shift them all for its balance.
    On more legs than two, the best gait is not quite that one. So there the term shrinks with the
    velocity error, once that is under `fades_below` m/s. On two, it counts `biped_factor` times,
    and not at all at rest, when the feet stay where they have landed.
    """
    info, home, command = state.robot.info, state.robot.footprint, state.commands["velocity"]
    feet = state.bodies([foot.body for foot in info.feet])
    places = _from_heading(state, feet.shifted(state.robot.soles).pos)
    planned = planned_places(state.robot, command, gait_cycles(state))
    gaps = (places - home) / (info.gait_period / 4) - planned
    error = jnp.mean(jnp.linalg.norm(gaps - gaps.mean(axis=0), axis=1))
    if is_biped(state.robot):
        return biped_factor * error * ~resting(state)
    return error * jnp.minimum(velocity_error(state) / fades_below, 1) if fades_below else error


@only_if(is_biped)
def foot_heading_error(state: State) -> jax.Array:
    """rad/s. How far a biped's feet point from where the commanded turn would have them."""
    info = state.robot.info
    feet = state.bodies([foot.body for foot in info.feet])
    toes = kinematics.rotate(feet.quat, jnp.asarray(state.robot.toes))
    ahead, left = _from_heading(state, toes).T
    rates = jnp.arctan2(left, ahead) / (info.gait_period / 4)
    return jnp.mean(jnp.abs(rates - reach(gait_cycles(state)) * state.commands["velocity"][2]))
