"""Terms for foot placement, planned from the gait's phase and the velocity command."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.robots.robot import Robot
from rlpipe.tasks.walking.feet import turning
from rlpipe.tasks.walking.gait import gait_cycles, gait_period
from rlpipe.tasks.walking.stopping import resting
from rlpipe.tasks.walking.tracking import velocity_error


def reach(cycles: jax.Array) -> jax.Array:
    """(feet,): each foot's position along its stride: -1 at lift-off, and 1 at touchdown."""
    phase = cycles % 1
    return jnp.where(phase < 0.5, -jnp.cos(2 * jnp.pi * phase), 3 - 4 * phase)


def planned_places(
    robot: Robot, command: jax.Array, cycles: jax.Array, step_width: float | None = None
) -> jax.Array:
    """(feet, 2): each foot's planned offset from its default position, in m per quarter period.

    With a `step_width`, the feet are that share of their default width apart. They are wider apart
    in a sidestep, so that they do not collide.
    """
    velocity = command[:2] + command[2] * turning(robot)
    places = reach(cycles)[:, None] * velocity
    if step_width is None:
        return places
    sides = robot.footprint[:, 1] - robot.footprint[:, 1].mean()
    inward = (1 - step_width) * sides / (robot.info.gait_period / 4)
    return places.at[:, 1].add(jnp.abs(command[1]) * np.sign(sides) - inward)


def _from_heading(state: State, vectors: jax.Array) -> jax.Array:
    """(n, 2): the horizontal part of world-frame vectors (n, 3), in the heading frame."""
    return jnp.sum(vectors[:, None, :2] * kinematics.heading(state.base_quat), axis=2)


def stride_error(
    state: State,
    fades_below: float | None = None,
    step_width: float | None = None,
    rests: bool = False,
) -> jax.Array:
    """The feet's mean distance from their `planned_places`, in m/s.

    Positions are relative to the feet's mean, so the robot may shift them all for its balance. The
    term shrinks with the velocity error once that is under `fades_below` m/s. With `rests`, it is
    zero once the robot has stopped on command, and the feet stay where they have landed.
    """
    info, home, command = state.robot.info, state.robot.footprint, state.commands["velocity"]
    feet = state.bodies([foot.body for foot in info.feet])
    places = _from_heading(state, feet.shifted(state.robot.soles).pos)
    planned = planned_places(state.robot, command, gait_cycles(state), step_width)
    gaps = (places - home) / (gait_period(state) / 4) - planned
    error = jnp.mean(jnp.linalg.norm(gaps - gaps.mean(axis=0), axis=1))
    if fades_below is not None:
        error *= jnp.minimum(velocity_error(state) / jnp.maximum(fades_below, 1e-9), 1)
    return error * ~resting(state) if rests else error


def foot_heading_error(state: State) -> jax.Array:
    """The feet's mean yaw error from the plan for the commanded turn, in rad/s."""
    info = state.robot.info
    feet = state.bodies([foot.body for foot in info.feet])
    toes = kinematics.rotate(feet.quat, jnp.asarray(state.robot.toes))
    ahead, left = _from_heading(state, toes).T
    rates = jnp.arctan2(left, ahead) / (gait_period(state) / 4)
    return jnp.mean(jnp.abs(rates - reach(gait_cycles(state)) * state.commands["velocity"][2]))
