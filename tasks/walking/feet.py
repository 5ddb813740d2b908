"""Terms for the feet: their timing, their swing and their slip."""

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import PIT_HEIGHTS, State
from rlpipe.errors import UserError
from rlpipe.robots.robot import Robot
from rlpipe.tasks.walking.gait import gait_cycles, gait_period
from rlpipe.tasks.walking.stopping import resting, standing
from rlpipe.tasks.walking.tracking import track_velocity

TOE_ROOM = 0.15  # in strides: a foot that would land this near a riser should step onto it


def gait_phase(state: State) -> jax.Array:
    """The sine and cosine of the gait's phase."""
    angle = 2 * jnp.pi * state.time / state.robot.info.gait_period
    return jnp.stack([jnp.sin(angle), jnp.cos(angle)])


def foot_height(state: State) -> jax.Array:
    """(feet,): each sole's height above the ground, in m."""
    return state.feet.height


def _lift(state: State, rests: bool, stepping: bool) -> jax.Array:
    """(feet,): a sine of each foot's phase, which is positive during its swing.

    It is zero without `stepping`; and with `rests`, once the robot has stopped on command.
    """
    lift = jnp.sin(2 * jnp.pi * gait_cycles(state))
    if not stepping:
        return jnp.zeros_like(lift)
    return jnp.where(resting(state), 0, lift) if rests else lift


def contact_timing(state: State, rests: bool = False, stepping: bool = True) -> jax.Array:
    """The share of feet whose contact with the ground matches the gait's phase."""
    return jnp.mean(state.feet.contact == (_lift(state, rests, stepping) <= 0))


def foot_height_error(state: State, rests: bool = False, stepping: bool = True) -> jax.Array:
    """The feet's mean distance from the arc of their swing, in swing heights.

    On uneven ground the arc runs from where the foot left to where it will land, and clears both.
    """
    swing, lift = state.robot.info.swing_height, jnp.maximum(_lift(state, rests, stepping), 0)
    height = jnp.maximum(state.feet.height, 0)
    if not state.scene.is_level and "velocity" in state.commands:
        left, lands = _swing_ends(state)
        end = jnp.where(gait_cycles(state) % 1 < 0.25, left, lands)
        highest = jnp.maximum(jnp.maximum(left, lands), 0)
        height -= (lift > 0) * jnp.maximum(end + lift * (highest - end), -lift * swing)
    return jnp.mean(jnp.abs(height / swing - lift))


def turning(robot: Robot) -> np.ndarray:
    """(feet, 2): the velocity of the footprint in m/s, per rad/s of yaw rate."""
    return np.stack([-robot.footprint[:, 1], robot.footprint[:, 0]], axis=1)


def _swing_ends(state: State) -> jax.Array:
    """(2, feet): the ground where each swing began and will end, in m above that under the foot."""
    info, feet, command = state.robot.info, state.feet, state.commands["velocity"]
    velocity = command[:2] + command[2] * turning(state.robot)
    strides = gait_period(state) * jnp.sum(
        velocity[..., None] * kinematics.heading(state.base_quat), 1
    )
    done = (1 - jnp.cos(2 * jnp.pi * gait_cycles(state))) / 2
    ends = feet.pos[:, :2] + jnp.stack([-done, 1 + TOE_ROOM - done])[..., None] * strides
    heights = state.ground_height(ends)
    in_reach = jnp.abs(heights - state.base_pos[2]) < PIT_HEIGHTS * info.height
    floor = state.base_pos[2] - state.support.height
    return jnp.where(in_reach, heights, floor) - (feet.pos[:, 2] - feet.height)


def time_swings(state: State, key: jax.Array) -> State:
    """A step event that remembers how long each foot has been in the air, for `air_time`."""
    name, down = f"air_time_{state.index}", state.feet.contact
    before = state.recall(name, down.shape)
    return state.remember(name, jnp.where(down, 0, before + state.scene.control_dt))


def air_time(state: State, shortest: float = 0.1, longest: float = 0.5) -> jax.Array:
    """The sum of swing time minus `shortest`, in s, over the feet that land in this step.

    Swings count up to `longest`. As in legged_gym and Isaac Lab, the term is multiplied by the
    control step like every other reward.
    """
    if (name := f"air_time_{state.index}") not in state.memory:
        raise UserError(
            "it needs an event that times the swings. Add "
            "'+task.events.swings={_target_:rlpipe.tasks.walking.time_swings,mode:step}'."
        )
    swing = state.recall(name)
    landed = state.feet.contact & (swing > 0) & ~standing(state)
    return jnp.sum(landed * (jnp.minimum(swing, longest) - shortest))


def foot_slip(state: State) -> jax.Array:
    """The horizontal speed in m/s of the feet in contact, averaged over all, times slip_scale."""
    return state.robot.info.slip_scale * jnp.mean(state.feet.contact * _ground_speeds(state))


def scuffing(state: State, below: float, width: float) -> jax.Array:
    """Half the sum of the horizontal speeds in m/s of the feet that are on or near the ground.

    A foot counts in part up to `below` swing heights, since most slip is that of a foot which lands
    before it has stopped. Standing still is the easy way to avoid that, so the term is multiplied
    by `track_velocity` with this `width`.
    """
    low = 1 - state.feet.height / (below * state.robot.info.swing_height)
    speeds = jnp.clip(low, state.feet.contact, 1) * _ground_speeds(state)
    return len(speeds) / 2 * jnp.mean(speeds) * track_velocity(state, width)


def _ground_speeds(state: State) -> jax.Array:
    return jnp.linalg.norm(state.feet.vel[:, :2], axis=1)
