"""Frozen opponents: a fixed number of slots that fill with snapshots of the learner."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.sections.task import Opponent


class League(struct.PyTreeNode):
    """Policies' weights, and the recent bouts against them."""

    members: Any  # stacked along a first axis
    joined: jax.Array  # snapshots so far
    # Since the last snapshot. Older bouts fade, so that the win rate is the recent one.
    wins: jax.Array
    bouts: jax.Array
    waited: jax.Array  # iterations

    @classmethod
    def of(cls, policy: Any, slots: int) -> "League":
        """A league whose only member is `policy`."""
        members = jax.tree.map(lambda leaf: jnp.stack([leaf] * slots), policy)
        count = jnp.zeros((), jnp.int32)
        return cls(members, count + 1, jnp.zeros(()), jnp.zeros(()), count)

    @property
    def slots(self) -> int:
        """The number of members that the league can hold."""
        return len(jax.tree.leaves(self.members)[0])

    def member(self, slot: int) -> Any:
        """The weights in one slot."""
        return jax.tree.map(lambda leaf: leaf[slot], self.members)

    def playing(self) -> Any:
        """The weights that play in each slot. Until all slots are filled, the members repeat."""
        slots = jnp.arange(self.slots) % jnp.minimum(self.joined, self.slots)
        return jax.tree.map(lambda leaf: leaf[slots], self.members)

    def after(self, wins: jax.Array, bouts: jax.Array, learner: Any, config: Opponent) -> "League":
        """Count an iteration's bouts, and admit the learner if it wins enough of them."""
        wins, bouts, waited = 0.9 * self.wins + wins, 0.9 * self.bouts + bouts, self.waited + 1
        admit = (waited >= config.promote_every) & (wins > config.promote_at * bouts)
        # In a full league the newest takes the place of the oldest.
        slot = self.joined % self.slots
        members = jax.tree.map(
            lambda stack, leaf: jnp.where(admit, stack.at[slot].set(leaf), stack),
            self.members,
            learner,
        )
        return League(members, self.joined + admit, wins * ~admit, bouts * ~admit, waited * ~admit)
