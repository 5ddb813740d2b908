"""What a real sensor does to a true value: noise, delay, and the history that a policy keeps."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.state import State
from rlpipe.env.terms import Bound, Overrides


def blank_frames(
    groups: Mapping[str, Mapping[str, Bound]], sizes: Mapping[str, int]
) -> dict[str, jax.Array]:
    """Buffers for the past values that delays and histories need. `sizes` is by config key."""
    frames = {}
    for term in (term for terms in groups.values() for term in terms.values()):
        if term.config.delay[1]:
            frames[_slot(term, "delay")] = jnp.zeros((term.config.delay[1] + 1, sizes[term.key]))
        if term.config.history > 1:
            frames[_slot(term, "history")] = jnp.zeros((term.config.history, sizes[term.key]))
    return frames


def _slot(term: Bound, purpose: str) -> str:
    return f"{term.key.removeprefix('task.observations.')}.{purpose}"


def perceive(
    state: State,
    truth: Mapping[str, jax.Array],
    terms: Mapping[str, Bound],
    key: jax.Array,
    overrides: Overrides,
) -> tuple[State, jax.Array]:
    """One group's values as sensed, and the state with its buffers moved on."""
    sizes = [len(truth[name]) for name in terms]
    noises = jnp.split(jax.random.uniform(key, (sum(sizes),), minval=-1), np.cumsum(sizes)[:-1])
    frames, parts = dict(state.agent.frames), []
    for (name, term), noise in zip(terms.items(), noises, strict=True):
        value = truth[name] + term.setting("noise", overrides) * noise
        low, high = term.config.delay
        if high:
            line = jnp.where(state.age == 0, value, frames[_slot(term, "delay")])
            frames[_slot(term, "delay")] = line = jnp.concatenate([value[None], line[:-1]])
            value = line[low + (state.agent.delay * (high - low + 1)).astype(int)]
        if term.config.history > 1:  # oldest first, and zeros before the episode began
            value = jnp.concatenate([frames[_slot(term, "history")][1:], value[None]])
            frames[_slot(term, "history")] = value
        parts.append(value.ravel())
    return state.with_agent(frames=frames), jnp.concatenate(parts)
