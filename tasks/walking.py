"""Terms for following a commanded velocity (vx, vy, yaw rate) with any number of legs."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range, uniform
from rlpipe.env.state import State
from rlpipe.env.terms import only_if

if_it_steps = only_if(lambda robot: not robot.info.wheels)


def velocity_command(state: State, key: jax.Array, vx: Range, vy: Range, yaw: Range) -> jax.Array:
    low, high = jnp.array([vx, vy, yaw], jnp.float32).T
    return uniform(key, (low, high), (3,))


@if_it_steps
def gait_phase(state: State) -> jax.Array:
    angle = 2 * jnp.pi * state.time / state.robot.info.gait_period
    return jnp.stack([jnp.sin(angle), jnp.cos(angle)])


def foot_height(state: State) -> jax.Array:
    return state.feet.height


def velocity_error(state: State) -> jax.Array:
    """m/s, in the base's plane."""
    return jnp.linalg.norm(state.base_lin_vel[:2] - state.commands["velocity"][:2])


def yaw_error(state: State) -> jax.Array:
    """rad/s."""
    return jnp.abs(state.base_ang_vel[2] - state.commands["velocity"][2])


def track_velocity(state: State, width: float) -> jax.Array:
    return _closeness(velocity_error(state) / width)


def track_yaw_rate(state: State, width: float) -> jax.Array:
    return _closeness(yaw_error(state) / width)


def _closeness(error: jax.Array) -> jax.Array:
    """Unlike a Gaussian, this still slopes far from the goal and right beside it."""
    return jnp.exp(-error)


def _lift(state: State) -> jax.Array:
    """Per foot, a sine that is positive during its half of the gait period in the air."""
    info = state.robot.info
    if info.wheels:  # they stay on the ground
        return jnp.zeros(len(info.feet))
    offsets = np.array([foot.offset for foot in info.feet], np.float32)
    return jnp.sin(2 * jnp.pi * (state.time / info.gait_period + offsets))


def contact_timing(state: State) -> jax.Array:
    """The share of feet that are on the ground, or off it, when the clock says so."""
    return jnp.mean(state.feet.contact == (_lift(state) <= 0))


def foot_height_error(state: State) -> jax.Array:
    """From the swing's arc, in swing heights."""
    height = jnp.maximum(state.feet.height, 0) / state.robot.info.swing_height
    return jnp.mean(jnp.abs(height - jnp.maximum(_lift(state), 0)))


@if_it_steps  # wheels that do not steer must skid to turn
def foot_slip(state: State) -> jax.Array:
    """m/s, of the feet on the ground: the mean over all feet, times the robot's `slip_scale`."""
    speeds = state.feet.contact * jnp.linalg.norm(state.feet.vel[:, :2], axis=1)
    return state.robot.info.slip_scale * jnp.mean(speeds)


def tilt(state: State) -> jax.Array:
    return jnp.sum(jnp.square(state.projected_gravity[:2]))


def height_error(state: State) -> jax.Array:
    """Squared, as a share of the standing height."""
    return jnp.square(state.base_height / state.robot.info.height - 1)


def bounce(state: State) -> jax.Array:
    return jnp.square(state.base_lin_vel[2])


def wobble(state: State) -> jax.Array:
    return jnp.sum(jnp.square(state.base_ang_vel[:2]))


def tipped(state: State, angle: float) -> jax.Array:
    return -state.projected_gravity[2] < jnp.cos(angle)


def collapsed(state: State, share: float) -> jax.Array:
    return state.base_height < share * state.robot.info.height


def commanded_arrow(state: State) -> jax.Array:
    return _arrow(state, state.commands["velocity"][:2], lift=0.03)


def actual_arrow(state: State) -> jax.Array:
    return _arrow(state, state.base_lin_vel[:2], lift=0)


def _arrow(state: State, velocity: jax.Array, lift: float) -> jax.Array:
    """Above the robot, and as long as the way it would cover in 0.7 s."""
    start = state.base_pos + jnp.array([0, 0, 0.85 * state.robot.info.height + lift])
    direction = kinematics.rotate(state.base_quat, jnp.append(velocity, 0)).at[2].set(0)
    return jnp.stack([start, start + 0.7 * direction])
