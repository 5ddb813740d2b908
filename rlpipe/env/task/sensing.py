"""The sensor model of observations: noise, delay, history and gates."""

import functools
from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.cameras import DEPTH
from rlpipe.env.state import State
from rlpipe.env.task.filming import closeness
from rlpipe.env.terms import Bound, Overrides
from rlpipe.errors import UserError, suggest

AT_REST = 0.05  # a command is one to stand still while all its elements are smaller
SPEED = "base_lin_vel"  # the term that `gate_speed` is about
JOINED = "command"  # the term that holds all commands


def at_rest(values: jax.Array, limit: float = AT_REST) -> jax.Array:
    """Whether all elements along the last axis are near zero. That axis is kept."""
    return jnp.max(jnp.abs(values), axis=-1, keepdims=True) < limit


def gated(
    values: jax.Array, gates: Mapping[str, float], found: Mapping[str, jax.Array]
) -> jax.Array:
    """Zero the rows of a term in which all of its `gates`, looked up in `found`, are at rest."""
    still = [at_rest(found[name][-len(values) :], limit) for name, limit in gates.items()]
    return jnp.where(functools.reduce(jnp.logical_and, still), 0, values) if still else values


def gates_of(
    term: Bound, group: Mapping[str, Bound], commands: Collection[str]
) -> dict[str, float]:
    """The terms or commands that gate this term, each with the size under which it is at rest.

    They are terms of the same group, or parts of its term `command`, so the export has them too.
    """
    gate, speed = term.config.gate, term.config.gate_speed
    if gate in group or (gate in commands and JOINED in group):
        return {gate: AT_REST} | ({SPEED: speed} if speed and SPEED in group else {})
    if gate is None:
        return {}
    missing = JOINED if gate in commands else gate
    raise UserError(f"{term.key}.gate: its group has no term '{missing}'. {suggest(gate, group)}")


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
    again: bool = False,
) -> tuple[State, jax.Array]:
    """Add noise, delay and history to one group. Returns the new state and the observations.

    With `again`, this step has been perceived before, and the new values replace those.
    """
    images = {n: truth[n] for n, term in terms.items() if term.config.target == DEPTH}
    terms = {name: term for name, term in terms.items() if name not in images}
    sizes = [len(truth[name]) for name in terms]
    noises = jnp.split(jax.random.uniform(key, (sum(sizes),), minval=-1), np.cumsum(sizes)[:-1])
    frames, parts = dict(state.agent.frames), []
    for (name, term), noise in zip(terms.items(), noises, strict=False):
        value = truth[name] + term.setting("noise", overrides) * noise
        low, high = term.config.delay
        if high:
            line = jnp.where(state.age == 0, value, frames[_slot(term, "delay")])
            frames[_slot(term, "delay")] = line = jnp.concatenate(
                [value[None], line[1:] if again else line[:-1]]
            )
            value = line[low + (state.agent.delay * (high - low + 1)).astype(int)]
        if term.config.history > 1:  # oldest first, and zeros before the episode began
            past = frames[_slot(term, "history")]
            value = jnp.concatenate([past[:-1] if again else past[1:], value[None]])
            frames[_slot(term, "history")] = value
        parts.append(value.ravel())
    parts += [closeness(image, state.scene.cameras[name].config) for name, image in images.items()]
    return state.with_agent(frames=frames), jnp.concatenate(parts)
