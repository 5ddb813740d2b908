"""The velocity commands (vx, vy, yaw rate) that a walking robot is given."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range, uniform
from rlpipe.env.state import State
from rlpipe.env.task.commands import with_memory
from rlpipe.tasks.walking.corners import NO_COMMAND, NO_CORNER, next_corner, odds, velocity_at

# In standing heights: the ground is uneven if it varies by the first, within the second as radius.
UNEVEN_HEIGHTS, LOOKOUT_HEIGHTS = 0.1, 3.0


@with_memory
def velocity_command(
    state: State,
    key: jax.Array,
    vx: Range,
    vy: Range,
    yaw: Range,
    standing: float = 0,
    corners: float = 0,
    swerves: float | None = None,
    stops: float | None = None,
    reversals: float | None = None,
    uneven_scale: float | None = None,
    uneven_ahead: float = 0,
    *,
    memory: dict[str, jax.Array] | None = None,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """A command (vx, vy, yaw rate) in m/s and rad/s, drawn from the ranges.

    Of all commands, a share `standing` is zero, a share `corners` lies at a corner of the ranges,
    and the rest are uniform. Of the corners, a share `swerves` is followed by another corner, and a
    share `stops` by zero. A share `reversals` of the swerves goes to the opposite corner. None
    leaves a share to chance. If the shares conflict, the earlier in this list take precedence.

    Near uneven ground, a command is multiplied by `uneven_scale`. Before that, a share
    `uneven_ahead` of all commands, zero included, is turned forward, at 0.5 to 1.5 times top speed.
    """
    low, high = jnp.array([vx, vy, yaw], jnp.float32).T
    command = uniform(key, (low, high), (3,))
    kind = jax.random.uniform(jax.random.fold_in(key, 1))
    draws = jax.random.uniform(jax.random.fold_in(key, 2), (9,))
    before = jnp.int32(NO_COMMAND) if memory is None else memory["corner"]
    to_corner, to_zero = odds(before, standing, corners, swerves, stops)
    luck, reverses = jnp.where(before > 0, draws[0], kind), None
    if reversals is not None:
        reverses = luck < to_corner * reversals
    corner = next_corner(before, command, low, high, reverses, draws[1:])
    command = jnp.where(1 - luck <= to_zero, 0, command)
    command = jnp.where(luck < to_corner, velocity_at(corner, low, high), command)
    if uneven_scale is not None:
        chance, speed = jax.random.uniform(jax.random.fold_in(key, 3), (2,))
        ahead = (command / 2).at[0].set((0.5 + speed) * high[0])
        careful = uneven_scale * jnp.where(chance < uneven_ahead, ahead, command)
        command = jnp.where(_near_uneven_ground(state), careful, command)
    return command, {"corner": jnp.where(luck < to_corner, 1 + corner, NO_CORNER)}


def _near_uneven_ground(state: State) -> jax.Array:
    angles, height = np.arange(8) * np.pi / 4, state.robot.info.height
    ring = LOOKOUT_HEIGHTS * height * np.column_stack([np.cos(angles), np.sin(angles)])
    heights = state.ground_height(state.base_pos[:2] + np.vstack([ring, ring / 2]))
    return jnp.ptp(heights) > UNEVEN_HEIGHTS * height


@dataclass
class HeadingCommand:
    """Like `velocity_command`, but the yaw rate steers to a random heading, with `gain` in 1/s."""

    vx: Range
    vy: Range
    yaw: Range
    standing: float = 0
    corners: float = 0
    swerves: float | None = None
    stops: float | None = None
    reversals: float | None = None
    gain: float = 1.0
    uneven_scale: float | None = None
    uneven_ahead: float = 0

    def reset(self, state: State, key: jax.Array) -> dict[str, jax.Array]:
        """Draw a velocity and a target heading."""
        velocity_key, heading_key = jax.random.split(key)
        memories = [m for m in state.command_memory.values() if isinstance(m, dict)]
        before = next((m for m in memories if {"heading", "corner"} <= m.keys()), None)
        params = {name: value for name, value in vars(self).items() if name != "gain"}
        drawn, memory = velocity_command.draw(state, velocity_key, **params, memory=before)
        return {"velocity": drawn, "heading": uniform(heading_key, (-np.pi, np.pi)), **memory}

    def value(self, state: State, memory: dict[str, jax.Array]) -> jax.Array:
        """The command, with a yaw rate in proportion to the heading error."""
        ahead, _ = kinematics.heading(state.base_quat)
        turn = memory["heading"] - jnp.arctan2(ahead[1], ahead[0])
        rate = jnp.clip(self.gain * ((turn + np.pi) % (2 * np.pi) - np.pi), *self.yaw)
        return memory["velocity"].at[2].set(rate * memory["velocity"].any())
