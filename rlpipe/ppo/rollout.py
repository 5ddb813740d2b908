"""Acting in the worlds for a fixed number of steps."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.env import keys
from rlpipe.env.env import Observation, Outcome
from rlpipe.env.faults import Fault
from rlpipe.ppo.policy import Networks, Policy


class Worlds(Protocol):
    """Observations, actions and outcomes have one row per learning agent."""

    def observe(self, worlds: Any, context: Any) -> tuple[Any, Observation]: ...

    def step(
        self, worlds: Any, action: jax.Array, seen: Fault, context: Any
    ) -> tuple[Any, Outcome]: ...

    def trace(self, worlds: Any) -> dict[str, jax.Array]:
        """What to keep of each step, as evidence in case something goes wrong."""


class Transition(struct.PyTreeNode):
    actor_obs: jax.Array
    critic_obs: jax.Array
    carry: jax.Array  # before the step
    mean: jax.Array
    action: jax.Array
    outcome: Outcome
    trace: dict[str, jax.Array]


class Actors(struct.PyTreeNode):
    """What a rollout carries along."""

    worlds: Any
    carry: jax.Array
    key: jax.Array


def act_once(
    arena: Worlds, networks: Networks, policy: Policy, context: Any, actors: Actors
) -> tuple[Actors, Transition]:
    key, (noise_key,) = keys.split(actors.key, 1)
    worlds, seen = arena.observe(actors.worlds, context)
    carry, mean = networks.act(policy, actors.carry, seen.actor)
    action = mean + jnp.exp(policy.log_std) * jax.random.normal(noise_key, mean.shape)
    worlds, outcome = arena.step(worlds, action, seen.fault, context)
    transition = Transition(
        seen.actor, seen.critic, actors.carry, mean, action, outcome, arena.trace(actors.worlds)
    )
    return Actors(worlds, jnp.where(outcome.done[:, None], 0, carry), key), transition


def repeat(step: Callable[[Any], tuple[Any, Any]], start: Any, times: int) -> tuple[Any, Any]:
    """Apply `step` again and again, and stack what it gives along a new first axis."""
    return jax.lax.scan(lambda carry, _: step(carry), start, length=times)
