"""A gait's clock: each foot's phase, from `robot.gait` or from a command that chooses the gait."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.events import Range, uniform
from rlpipe.env.state import State
from rlpipe.errors import UserError, suggest
from rlpipe.robots.infer.gaits import GAITS, sides_and_ranks

GAIT, HEIGHT = "gait", "body_height"  # the commands' names


@dataclass
class GaitCommand:
    """A command (across, along, step rate) that selects the gait. It also keeps the gait's clock.

    `across` is how far the left feet lead the right ones, and `along` how far a pair of feet leads
    the pair before it, both in periods. They are those of one of `gaits`, with either side leading.
    The step rate is a factor on that of `robot.gait_period`.
    """

    gaits: Sequence[str]
    rate: Range
    labels: ClassVar[tuple[str, ...]] = ("across", "along", "step rate")  # for a viewer

    def reset(self, state: State, key: jax.Array) -> dict[str, jax.Array]:
        """Draw a gait and a step rate. The clock runs on."""
        if unknown := [name for name in self.gaits if name not in GAITS]:
            raise UserError(f"there is no gait '{unknown[0]}'. {suggest(unknown[0], GAITS)}")
        gait_key, side_key, rate_key = jax.random.split(key, 3)
        across, along = jax.random.choice(gait_key, jnp.array([GAITS[g] for g in self.gaits]))
        side = jax.random.rademacher(side_key, ())
        drawn = jnp.stack([side * across, along, uniform(rate_key, self.rate)])
        return {"drawn": drawn, "cycles": self._ticked(state) * (state.age > 0)}

    def update(
        self, state: State, memory: dict[str, jax.Array], key: jax.Array
    ) -> dict[str, jax.Array]:
        """Advance the clock by one control step."""
        return memory | {"cycles": self._ticked(state)}

    def value(self, state: State, memory: dict[str, jax.Array]) -> jax.Array:
        """The command."""
        return memory["drawn"]

    def _ticked(self, state: State) -> jax.Array:
        if not is_commanded(state):  # while the shapes are traced
            return jnp.zeros(())
        cycles = state.command_memory[GAIT]["cycles"]
        return (cycles + state.scene.control_dt / gait_period(state)) % 1


def is_commanded(state: State) -> bool:
    """Whether the task has a `GaitCommand`, which then sets the phases and the period."""
    memory = state.command_memory.get(GAIT)
    return isinstance(memory, dict) and "cycles" in memory and GAIT in state.commands


def gait_period(state: State) -> jax.Array | float:
    """The duration of a stride, in s."""
    usual = state.robot.info.gait_period
    # Right after a reset, a command is zero until it is drawn.
    return usual / jnp.maximum(state.commands[GAIT][2], 1e-3) if is_commanded(state) else usual


def gait_cycles(state: State) -> jax.Array:
    """(feet,): each foot's phase in gait periods. A period's first half is the swing."""
    info = state.robot.info
    if not is_commanded(state):
        return state.time / info.gait_period + np.array([f.offset for f in info.feet], np.float32)
    (across, along, _), (left, rank) = state.commands[GAIT], sides_and_ranks(state.robot.footprint)
    return state.command_memory[GAIT]["cycles"] + across * (left - 0.5) + along * rank


def foot_phases(state: State) -> jax.Array:
    """(feet, 2): the sine and cosine of each foot's phase."""
    angles = 2 * jnp.pi * gait_cycles(state)
    return jnp.column_stack([jnp.sin(angles), jnp.cos(angles)])


def body_height_command(state: State, key: jax.Array, share: Range) -> jax.Array:
    """A command for the base's height, as a share of the standing height."""
    return uniform(key, share)


def body_height_error(state: State) -> jax.Array:
    """The distance of the base's height from the command `body_height`, in standing heights."""
    return jnp.abs(state.support.height / state.robot.info.height - state.commands[HEIGHT][0])
