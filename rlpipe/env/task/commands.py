"""Commands: a function that draws one, or a class with a memory. docs/tasks.md has both forms."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rlpipe.config.sections.task import Task
from rlpipe.env.state import State
from rlpipe.env.task.episode import next_keys, require_same_shapes, select
from rlpipe.env.terms import Bound, Overrides
from rlpipe.errors import UserError
from rlpipe.scene.scene import Scene


def has_state(term: Bound) -> bool:
    """Whether the command is a class."""
    return inspect.isclass(term.function)


def with_method(commands: Mapping[str, Bound], method: str) -> list[Bound]:
    """The commands that are classes and define an optional method."""
    return [t for t in commands.values() if has_state(t) and hasattr(t.function, method)]


def with_memory(draw: Callable[..., tuple[jax.Array, Any]]) -> Any:
    """Decorate a command function whose draw depends on the one before.

    `draw` returns the command and a memory, which its next call gets as the keyword `memory`: all
    zeros at an episode's start. Called directly, the function gives just the command.
    """

    @functools.wraps(draw)
    def command(*args: Any, **params: Any) -> jax.Array:
        return draw(*args, **params)[0]

    command.draw = draw  # type: ignore[attr-defined]
    return command


def limits_of(commands: Mapping[str, Bound], scene: Scene) -> dict[str, dict[str, list[float]]]:
    """For each command, the parameters that are a range [low, high], in the signature's order."""

    def is_range(value: Any) -> bool:
        pair = isinstance(value, list) and len(value) == 2
        return pair and all(isinstance(end, int | float) for end in value) and value[0] <= value[1]

    def ranges(term: Bound) -> dict[str, list[float]]:
        params = term.config.params
        if fill := getattr(term.function, "fill_ranges", None):
            params |= fill(scene, **params)
        keys = [key for key in inspect.signature(term.function).parameters if key in params]
        return {key: [float(end) for end in params[key]] for key in keys if is_range(params[key])}

    return {name: ranges(term) for name, term in commands.items()}


def draw_commands(
    commands: Mapping[str, Bound], state: State, task: Task, overrides: Overrides
) -> State:
    """Advance each agent's commands by a step. They are redrawn at a reset, and `every_s`."""
    if not commands:
        return state
    agents = len(state.agents)
    state, keys = next_keys(state, len(commands) * agents)
    for index in range(agents):
        state = state.replace(index=index)
        for (name, term), key in zip(commands.items(), keys[index::agents], strict=True):
            due = state.age == 0
            if term.config.every_s:
                period = task.steps(term.config.every_s)
                step = state.staggered_step(period) if term.config.staggered else state.step
                due |= step % period == 0
            if has_state(term):
                state = _advance(name, term, state, key, due, overrides)
                value = term.method("value", overrides, state, state.command_memory[name])
                value = jnp.asarray(value, jnp.float32).ravel()
            else:
                state, drawn = _draw(name, term, state, key, due, overrides)
                fresh = jnp.asarray(drawn, jnp.float32).ravel()
                value = jnp.where(due, fresh, state.commands.get(name, fresh))
            if index == 0 and (held := state.persistent.held.get(name)) is not None:
                value = jnp.where(jnp.isnan(held), value, held)
            state = state.with_agent(commands={**state.commands, name: value})
    return state.replace(index=0)


def hold(state: State, name: str, value: jax.Array) -> State:
    """Set a command of the first agent until further notice. NaN leaves an element to the task."""
    now = jnp.where(jnp.isnan(value), state.commands[name], value)
    persistent = state.persistent.replace(held=state.persistent.held | {name: value})
    return state.replace(persistent=persistent).with_agent(commands=state.commands | {name: now})


def initial_shared(commands: Mapping[str, Bound]) -> dict[str, Any]:
    """By config key, the state that each command keeps for all worlds together."""
    return {
        term.key: jax.tree.map(_strong, term.method("init_shared", {}))
        for term in with_method(commands, "init_shared")
    }


def recorded(commands: Mapping[str, Bound], state: State) -> dict[str, jax.Array]:
    """The arrays that the commands add to each step of a recorded episode, by name."""
    parts = (term.method("recorded", {}, state) for term in with_method(commands, "recorded"))
    return {name: value for part in parts for name, value in part.items()}


def update_shared(
    commands: Mapping[str, Bound],
    shared: Mapping[str, Any],
    ended: State,
    endings: tuple[jax.Array, jax.Array],
    overrides: Overrides,
) -> dict[str, Any]:
    """Update the commands' shared states from all worlds, as they `ended` before any reset.

    `endings` are the worlds' terminated and truncated.
    """
    return {
        term.key: term.method(
            "update_shared", overrides, shared[term.key], ended.command_memory[name], *endings
        )
        for name, term in commands.items()
        if term.key in shared
    }


def _draw(
    name: str, term: Bound, state: State, key: jax.Array, due: jax.Array, overrides: Overrides
) -> tuple[State, Any]:
    """Call a command function. One `with_memory` keeps its new memory where the draw is due."""
    if not hasattr(term.function, "draw"):
        return state, term(overrides, state, key)
    before = state.command_memory.get(name)
    draw = functools.partial(term.function.draw, memory=before)
    drawn, memory = dataclasses.replace(term, function=draw)(overrides, state, key)
    if before is not None:
        memory = jax.tree.map(lambda new, old: jnp.where(due, new, old), memory, before)
    return state.with_agent(command_memory={**state.command_memory, name: memory}), drawn


def _advance(
    name: str, term: Bound, state: State, key: jax.Array, due: jax.Array, overrides: Overrides
) -> State:
    """Reset or update a class command's memory. At an episode's start it may place the world."""
    reset_key, update_key = jax.random.split(key)
    shared = [overrides[term.key]] if hasattr(term.function, "init_shared") else []
    fresh = jax.tree.map(_strong, term.method("reset", overrides, state, reset_key, *shared))
    memory = state.command_memory.get(name, fresh)
    if hasattr(term.function, "update"):
        memory = term.method("update", overrides, state, memory, update_key)
    if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, fresh):
        raise UserError(f"{term.key}: update must return a memory like that of reset.")
    memory = jax.tree.map(lambda a, b: jnp.where(due, a, b).astype(a.dtype), fresh, memory)
    state = state.with_agent(command_memory={**state.command_memory, name: memory})
    if not hasattr(term.function, "place"):
        return state
    placed = term.method("place", overrides, state, memory)
    require_same_shapes(term.key, state, placed)
    before: object = jax.tree.structure(state)
    if before != jax.tree.structure(placed):  # only while `BoundTask` traces the shapes
        return placed
    return select(state.age == 0, placed, state)


def _strong(leaf: Any) -> jax.Array:
    """Drop JAX's weak type, so that the dtype stays the same from step to step."""
    return jnp.asarray(leaf, jnp.result_type(leaf))
