"""The start of a world and of each of its episodes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.task import Task
from rlpipe.env.keys import split
from rlpipe.env.state import AgentState, Persistent, State
from rlpipe.env.task import actuation
from rlpipe.env.terms import Bound, Overrides, no_breakpoints
from rlpipe.errors import UserError
from rlpipe.physics.interface import Fields, at_home
from rlpipe.scene.scene import Scene


def blank_state(scene: Scene, task: Task, action_size: int) -> State:
    """One world in the keyframe `home`, before any event."""
    zero, never = jnp.zeros(()), jnp.zeros((), bool)
    count, pair = jnp.zeros((), jnp.int32), jnp.zeros(2)
    agents = []
    for robot in scene.robots:
        rest, bias = jnp.zeros(action_size), jnp.zeros(len(robot.joints))
        sent = jnp.zeros((actuation.queue_length(task), len(rest)))
        agents.append(AgentState(rest, rest, {}, sent, zero, bias, {}, zero, zero, {}))
    return State(
        physics=at_home(scene.model),
        fields={},
        agents=tuple(agents),
        persistent=Persistent(
            jnp.zeros(2, jnp.uint32), {}, count, pair, never, zero, count - 1, pair
        ),
        memory={},
        step=count,
        age=count,
        phase=zero,
        terminated=never,
        scene=scene,
    )


def next_keys(state: State, count: int) -> tuple[State, jax.Array]:
    """Draw `count` random keys from a world's generator."""
    advanced, keys = split(state.persistent.key, count)
    return state.replace(persistent=state.persistent.replace(key=advanced)), keys


def select(condition: jax.Array, chosen: State, other: State) -> State:
    """`jnp.where` between two states of one world, skipping the arrays that they share."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, other)


def apply_event(event: Bound, state: State, key: jax.Array, overrides: Overrides) -> State:
    """Apply an event for each agent, or just once if it does the same for either."""
    per_agent = len(state.agents) > 1 and not _is_world_wide(event, state, key, overrides)
    for index in range(len(state.agents) if per_agent else 1):
        own_key = jax.random.fold_in(key, index) if index else key
        before, state = state, event(overrides, state.replace(index=index), own_key)
        require_same_shapes(event.key, before, state)
    return state.replace(index=0)


def _is_world_wide(event: Bound, state: State, key: jax.Array, overrides: Overrides) -> bool:
    """Whether an event traces to the same program, whichever agent it is called for."""

    def program(index: int) -> tuple[str, list[bytes]]:
        def effect(state: State, key: jax.Array, overrides: Overrides) -> Any:
            return jax.tree.leaves(event(overrides, state.replace(index=index), key))

        traced = jax.make_jaxpr(effect)(state, key, overrides)
        return str(traced), [np.asarray(constant).tobytes() for constant in traced.consts]

    with no_breakpoints():
        return program(0) == program(1)


def require_same_shapes(key: str, before: State, after: Any) -> None:
    """Raise if an event changed the shape of a state array, or returned no state."""
    if not isinstance(after, State):
        raise UserError(f"{key} must return the state, as state.with_physics(...) does.")
    shapes = {path: jnp.shape(leaf) for path, leaf in jax.tree.leaves_with_path(after)}
    for path, leaf in jax.tree.leaves_with_path(before):
        if shapes.get(path, leaf.shape) != leaf.shape:
            name = jax.tree_util.keystr(path[-1:], simple=True)
            raise UserError(
                f"{key} changes the shape of {name} from {leaf.shape} to {shapes[path]}. To "
                f"change a part of an array, write array.at[index].set(value)."
            )


def mocap_fields(state: State) -> Fields:
    """The poses of mocap bodies: the only fields that keep what a step event did to them."""
    return {name: value for name, value in state.fields.items() if name.startswith("mocap_")}


def apply_events(events: list[Bound], state: State, overrides: Overrides) -> State:
    """Apply events in order, each with its own random key."""
    if not events:
        return state
    state, keys = next_keys(state, len(events))
    for event, key in zip(events, keys, strict=True):
        state = apply_event(event, state, key, overrides)
    return state


def begin_episode(old: State, events: list[Bound], task: Task, overrides: Overrides) -> State:
    """Reset all but `persistent` and the fields drawn at start-up, and apply the reset events."""
    old, keys = next_keys(old, 1 + len(old.agents))
    blank = jax.tree.map(jnp.zeros_like, old)
    persistent = old.persistent
    if old.robot.info.feet:
        distance = jnp.linalg.norm(old.base_pos[:2] - persistent.origin)
        persistent = persistent.replace(distance=jnp.where(jnp.isfinite(distance), distance, 0))
    state = blank.replace(
        physics=at_home(old.scene.model),
        fields=old.fields | persistent.fields,
        persistent=persistent.replace(fell=old.terminated),
        phase=jax.random.uniform(keys[0]),
        agents=tuple(
            actuation.draw_imperfections(agent, key, task, overrides)
            for agent, key in zip(blank.agents, keys[1:], strict=True)
        ),
    )
    return apply_events(events, state, overrides)
