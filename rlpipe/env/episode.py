"""The start of a world and of each of its episodes."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from rlpipe.config.terms import Task
from rlpipe.env import actuation
from rlpipe.env.keys import split
from rlpipe.env.state import AgentState, Lasting, State
from rlpipe.env.terms import Bound, Knobs
from rlpipe.errors import UserError
from rlpipe.physics.interface import at_home
from rlpipe.robots.scene import Scene


def blank_state(scene: Scene, task: Task) -> State:
    zero, never = jnp.zeros(()), jnp.zeros((), bool)
    count = jnp.zeros((), jnp.int32)
    agents = []
    for robot in scene.robots:
        rest = jnp.zeros(len(robot.joints))
        sent = jnp.zeros((actuation.queue_length(task), len(rest)))
        agents.append(AgentState(rest, rest, {}, sent, zero, rest, {}, zero, zero))
    return State(
        physics=at_home(scene.model),
        fields={},
        agents=tuple(agents),
        lasting=Lasting(jnp.zeros(2, jnp.uint32), {}, count, jnp.zeros(2), never, zero),
        memory={},
        step=count,
        age=count,
        phase=zero,
        terminated=never,
        scene=scene,
    )


def next_keys(state: State, count: int) -> tuple[State, jax.Array]:
    advanced, keys = split(state.lasting.key, count)
    return state.replace(lasting=state.lasting.replace(key=advanced)), keys


def apply_event(event: Bound, state: State, key: jax.Array, knobs: Knobs) -> State:
    """An event acts once for each agent."""
    for index in range(len(state.agents)):
        own_key = jax.random.fold_in(key, index) if index else key
        state = event(knobs, state.replace(index=index), own_key)
        if not isinstance(state, State):
            raise UserError(f"{event.key} must return the state, as state.with_physics(...) does.")
    return state.replace(index=0)


def apply_events(events: list[Bound], state: State, knobs: Knobs) -> State:
    if not events:
        return state
    state, keys = next_keys(state, len(events))
    for event, key in zip(events, keys, strict=True):
        state = apply_event(event, state, key, knobs)
    return state


def draw_commands(commands: Mapping[str, Bound], state: State, task: Task, knobs: Knobs) -> State:
    """A new command at the start of an episode, and then every `every_s`."""
    if not commands:
        return state
    state, keys = next_keys(state, len(commands) * len(state.agents))
    for index in range(len(state.agents)):
        state = state.replace(index=index)
        for (name, term), key in zip(
            commands.items(), keys[index :: len(state.agents)], strict=True
        ):
            due = state.age == 0
            if term.config.every_s:
                due |= state.step % task.steps(term.config.every_s) == 0
            fresh = jnp.asarray(term(knobs, state, key), jnp.float32).ravel()
            value = jnp.where(due, fresh, state.commands.get(name, fresh))
            state = state.with_agent(commands={**state.commands, name: value})
    return state.replace(index=0)


def begin_episode(old: State, events: list[Bound], task: Task, knobs: Knobs) -> State:
    """Everything starts afresh except `lasting` and the fields drawn at start-up."""
    old, keys = next_keys(old, 1 + len(old.agents))
    blank = jax.tree.map(jnp.zeros_like, old)
    lasting = old.lasting
    if old.robot.about.feet:
        distance = jnp.linalg.norm(old.base_pos[:2] - lasting.origin)
        lasting = lasting.replace(distance=jnp.where(jnp.isfinite(distance), distance, 0))
    state = blank.replace(
        physics=at_home(old.scene.model),
        fields=old.fields | lasting.fields,
        lasting=lasting.replace(fell=old.terminated),
        phase=jax.random.uniform(keys[0]),
        agents=tuple(
            actuation.draw_imperfections(agent, key, task, knobs)
            for agent, key in zip(blank.agents, keys[1:], strict=True)
        ),
    )
    return apply_events(events, state, knobs)
