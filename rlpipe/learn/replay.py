"""A replay buffer for many worlds, which gives n-step transitions.

Each world has a ring of its own and is sampled equally often, so nothing moves between devices.
An observation is stored once: a step's next observation is the next row's. Where an episode is
truncated, its last observation gets a row to itself, from which targets bootstrap.
"""

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.env.protocol import Observations
from rlpipe.learn.rollout import Rollout

# What a row holds besides its observations.
NO_STEP, STEP, LAST_STEP = range(3)  # LAST_STEP terminates its episode


class Transitions(struct.PyTreeNode):
    """Samples of up to n consecutive steps of one episode. Arrays are [sample, world, ...]."""

    obs: Observations
    action: jax.Array
    rewards: jax.Array  # [sample, world, n]; zero beyond `steps`
    steps: jax.Array  # how many were taken. With 0, the sample is void, and must get no weight
    terminated: jax.Array  # whether the last of them terminated the episode
    next_obs: Observations  # after the last of them


class ReplayBuffer(struct.PyTreeNode):
    """The latest steps of each world. Arrays are [world, row, ...]."""

    obs: Observations
    action: jax.Array
    reward: jax.Array
    kind: jax.Array  # NO_STEP, STEP or LAST_STEP
    cursor: jax.Array  # [world]: the row that the next step goes to
    filled: jax.Array  # [world]: the number of rows before the cursor that are in use

    @classmethod
    def empty(cls, obs: Observations, action_size: int, capacity: int) -> "ReplayBuffer":
        """A buffer for `capacity` steps of all worlds together. `obs` are [world, n], by group."""
        worlds = len(next(iter(obs.values())))
        shape, zeros = (worlds, capacity // worlds + 1), jnp.zeros(worlds, jnp.int32)
        return cls(
            obs={group: jnp.zeros((*shape, values.shape[-1])) for group, values in obs.items()},
            action=jnp.zeros((*shape, action_size)),
            reward=jnp.zeros(shape),
            kind=jnp.full(shape, NO_STEP, jnp.int8),
            cursor=zeros,
            filled=zeros,
        )

    def add(self, rollout: Rollout) -> "ReplayBuffer":
        """Append a rollout, which may fill half the rows at most, in place of the oldest steps."""
        kind = jnp.where(rollout.valid, jnp.where(rollout.terminated, LAST_STEP, STEP), NO_STEP)
        action = jnp.where(rollout.valid[..., None], rollout.action, 0)
        obs, final_obs = ({g: of[g] for g in self.obs} for of in (rollout.obs, rollout.final_obs))
        cut_off = rollout.truncated & (kind == STEP)
        steps = obs, action, rollout.reward, kind.astype(jnp.int8), final_obs, cut_off
        return jax.vmap(_add_to_ring, in_axes=(0, *[1] * len(steps)))(self, *steps)

    def sample(self, key: jax.Array, count: int, n_step: int) -> Transitions:
        """Draw `count` transitions from each world, uniformly and with replacement."""
        age = jax.random.randint(key, (count, len(self.cursor)), 0, self.filled)
        read = jax.vmap(_read_from_ring, in_axes=(0, 1, None), out_axes=1)
        return read(self, age, n_step)


def _add_to_ring(
    ring: ReplayBuffer,
    obs: Observations,
    action: jax.Array,
    reward: jax.Array,
    kind: jax.Array,
    final_obs: Observations,
    cut_off: jax.Array,
) -> ReplayBuffer:
    """Append one world's steps [time, ...] to its ring."""
    size, used = len(ring.kind), 1 + cut_off
    rows = (ring.cursor + jnp.cumsum(used) - used) % size
    after = (rows + 1) % size  # the next step overwrites this row, unless the episode was cut off

    def stored(old: jax.Array, final: jax.Array, new: jax.Array) -> jax.Array:
        return old.at[after].set(final).at[rows].set(new)

    return ReplayBuffer(
        obs=jax.tree.map(stored, ring.obs, final_obs, obs),
        action=ring.action.at[rows].set(action),
        reward=ring.reward.at[rows].set(reward),
        kind=ring.kind.at[after].set(NO_STEP).at[rows].set(kind),
        cursor=(ring.cursor + used.sum()) % size,
        filled=jnp.minimum(ring.filled + used.sum(), size - 1),
    )


def _read_from_ring(ring: ReplayBuffer, age: jax.Array, n_step: int) -> Transitions:
    """One world's transitions that begin `age` [sample] rows before its newest."""
    size = len(ring.kind)
    first = (ring.cursor - 1 - age) % size
    rows = (first[:, None] + jnp.arange(n_step)) % size
    kind = ring.kind[rows]
    in_episode = jnp.cumsum(kind != STEP, axis=1) - (kind != STEP) == 0
    taken = in_episode & (kind != NO_STEP) & (jnp.arange(n_step) <= age[:, None])
    steps = taken.sum(axis=1)
    return Transitions(
        obs={group: values[first] for group, values in ring.obs.items()},
        action=ring.action[first],
        rewards=jnp.where(taken, ring.reward[rows], 0),
        steps=steps,
        terminated=(taken & (kind == LAST_STEP)).any(axis=1),
        next_obs={group: values[(first + steps) % size] for group, values in ring.obs.items()},
    )
