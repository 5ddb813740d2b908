"""What a real sensor does to a true value: noise, delay, and the history that a policy keeps."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.state import State
from rlpipe.env.terms import Bound, Knobs


def blank_frames(terms: Mapping[str, Bound], sizes: Mapping[str, int]) -> dict[str, jax.Array]:
    frames = {}
    for name, term in terms.items():
        if term.config.delay[1]:
            frames[f"{name}.delay"] = jnp.zeros((term.config.delay[1] + 1, sizes[name]))
        if term.config.history > 1:
            frames[f"{name}.history"] = jnp.zeros((term.config.history, sizes[name]))
    return frames


def perceive(
    state: State,
    truth: Mapping[str, jax.Array],
    terms: Mapping[str, Bound],
    key: jax.Array,
    knobs: Knobs,
) -> tuple[State, jax.Array]:
    """The actor's input, and the state with its buffers moved on."""
    sizes = [len(truth[name]) for name in terms]
    noises = jnp.split(jax.random.uniform(key, (sum(sizes),), minval=-1), np.cumsum(sizes)[:-1])
    frames, parts = dict(state.agent.frames), []
    for (name, term), noise in zip(terms.items(), noises, strict=True):
        value = truth[name] + term.setting("noise", knobs) * noise
        low, high = term.config.delay
        if high:
            line = jnp.where(state.age == 0, value, frames[f"{name}.delay"])
            frames[f"{name}.delay"] = line = jnp.concatenate([value[None], line[:-1]])
            value = line[low + (state.agent.delay * (high - low + 1)).astype(int)]
        if term.config.history > 1:  # oldest first, and zeros before the episode began
            value = jnp.concatenate([frames[f"{name}.history"][1:], value[None]])
            frames[f"{name}.history"] = value
        parts.append(value.ravel())
    return state.with_agent(frames=frames), jnp.concatenate(parts)
