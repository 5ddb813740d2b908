"""A task on an engine: start, observe and step many worlds, as pure functions."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.schema import Guards
from rlpipe.config.terms import Task
from rlpipe.env import actuation, episode, sensing
from rlpipe.env.faults import Fault, first_fault
from rlpipe.env.keys import split, states
from rlpipe.env.state import State
from rlpipe.env.terms import Bound, Knobs, bind_all
from rlpipe.errors import UserError
from rlpipe.physics.interface import Engine, Fields
from rlpipe.robots.scene import Scene

Quantities = dict[str, jax.Array]
TIME_OUT = "time_out"


class Observation(struct.PyTreeNode):
    """Axes: world, agent, feature. A world with a fault sees zeros."""

    actor: jax.Array
    critic: jax.Array
    fault: Fault


class Outcome(struct.PyTreeNode):
    """One step's result. Axes: world, agent and, for the last three, term."""

    reward: jax.Array
    terminated: jax.Array  # the future is worth nothing
    done: jax.Array  # terminated, timed out or faulty: the world has been reset
    final_critic: jax.Array  # what the critic sees after the step, before any reset
    fault: Fault
    overflow: jax.Array
    episode_return: jax.Array
    episode_length: jax.Array
    rewards: jax.Array  # weighted, per second
    causes: jax.Array
    metrics: jax.Array


class Env:
    """`over_worlds` turns a function of one world into one of many; debugging swaps it."""

    def __init__(
        self,
        task: Task,
        scene: Scene,
        engine: Engine,
        guards: Guards,
        over_worlds: Callable[..., Any] = jax.vmap,
    ) -> None:
        self.task, self.scene, self.engine, self.guards = task, scene, engine, guards
        self.over_worlds = over_worlds
        self.actor_terms = bind_all("observations.actor", task.observations.actor)
        self.observations = self.actor_terms | self._privileged_terms()
        self.rewards = bind_all("rewards", task.rewards)
        self.terminations = bind_all("terminations", task.terminations)
        self.metrics = bind_all("metrics", task.metrics)
        self.markers = bind_all("markers", task.markers)
        self.commands = bind_all("commands", task.commands, positional=2)
        self.events: dict[str, list[Bound]] = {
            "startup": [],
            "reset": [],
            "interval": [],
            "step": [],
        }
        for event in bind_all("events", task.events, positional=2).values():
            self.events[event.config.mode].append(event)
        self.causes = list(dict.fromkeys([*self.terminations, TIME_OUT]))
        self.episode_steps = task.steps(task.episode_s)
        self.action_size = len(scene.robots[0].joints)
        terms = [*self.commands.values(), *self.observations.values(), *self.rewards.values()]
        self.quantities = ["policy.action", "physics.qpos", "physics.qvel", *(t.key for t in terms)]
        with no_breakpoints():
            self._learn_shapes()

    def start(
        self, key: jax.Array, worlds: int, knobs: Knobs, stagger: bool, level: int = 0
    ) -> State:
        """Staggered clocks spread the worlds' time-outs over all iterations."""

        def one_world(key: jax.Array) -> State:
            key, (clock_key,) = split(key, 1)
            state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), self._template)
            blank = episode.blank_state(self.scene, self.task)
            state = state.replace(
                physics=blank.physics,
                fields={name: blank.field(name) for name in state.fields},
                lasting=state.lasting.replace(key=key, level=jnp.int32(level)),
            )
            state = episode.apply_events(self.events["startup"], state, knobs)
            kept = {name: state.fields[name] for name in state.lasting.fields}
            state = state.replace(lasting=state.lasting.replace(fields=kept))
            state = self.restart(state, knobs)
            clock = jax.random.uniform(clock_key) * self.episode_steps * stagger
            return state.replace(step=clock.astype(jnp.int32))

        return self.over_worlds(one_world)(states(key, worlds))

    def observe(self, state: State, knobs: Knobs) -> tuple[State, Observation]:
        return self.over_worlds(functools.partial(self._observe, knobs=knobs))(state)

    def step(
        self, state: State, action: jax.Array, seen: Fault, knobs: Knobs
    ) -> tuple[State, Outcome]:
        """`seen` is the fault of the observation that led to `action`."""
        return self.conclude(self.simulate(state, action, knobs), action, seen, knobs)

    def conclude(
        self, state: State, action: jax.Array, seen: Fault, knobs: Knobs
    ) -> tuple[State, Outcome]:
        return self.over_worlds(functools.partial(self._conclude, knobs=knobs))(state, action, seen)

    def simulate(self, state: State, action: jax.Array, knobs: Knobs) -> State:
        state, ctrl, fields = self.over_worlds(functools.partial(self.act, knobs=knobs))(
            state, action
        )
        physics = self.engine(state.physics, ctrl, fields)
        return state.replace(physics=physics, step=state.step + 1, age=state.age + 1)

    # From here on, each method is about one world.

    def restart(self, state: State, knobs: Knobs) -> State:
        state = episode.begin_episode(state, self.events["reset"], self.task, knobs)
        return episode.draw_commands(self.commands, state, self.task, knobs)

    def sense(self, state: State, knobs: Knobs) -> Quantities:
        """Physics, commands and true observations, by config key, with one row per agent."""
        views = state.views()
        found = {"physics.qpos": state.qpos, "physics.qvel": state.qvel}
        for name, term in self.commands.items():
            found[term.key] = jnp.stack([view.commands[name] for view in views])
        for term in self.observations.values():
            found[term.key] = jnp.stack([_floats(term(knobs, view)).ravel() for view in views])
        return found

    def judge(self, state: State, knobs: Knobs) -> tuple[State, Quantities, jax.Array]:
        """After physics: all that `sense` finds plus the rewards, and each cause of ending."""
        ended = {
            name: _per_agent(term, state.views(), knobs).astype(bool)
            for name, term in self.terminations.items()
        }
        clock = jnp.full(len(state.agents), state.step >= self.episode_steps)
        ended[TIME_OUT] = ended.get(TIME_OUT, False) | clock
        fatal = [
            ended[name] for name, term in self.terminations.items() if not term.config.time_out
        ]
        state = state.replace(terminated=jnp.any(jnp.array(fatal, bool)))
        views = state.views()
        found = self.sense(state, knobs)
        for term in self.rewards.values():
            found[term.key] = term.setting("weight", knobs) * _per_agent(term, views, knobs)
        return state, found, jnp.stack([ended[name] for name in self.causes], axis=-1)

    def act(self, state: State, action: jax.Array, knobs: Knobs) -> tuple[State, jax.Array, Fields]:
        """Before physics: events and actuation. Gives the state, ctrl and this step's fields."""
        intervals = self.events["interval"]
        state, keys = episode.next_keys(state, len(intervals) + len(state.agents))
        for event, key in zip(intervals, keys, strict=False):
            period = self.task.steps(event.config.every_s)
            due = (state.step + (state.phase * period).astype(int)) % period == period - 1
            state = _choose(due, episode.apply_event(event, state, key, knobs), state)
        for index, key in enumerate(keys[len(intervals) :]):
            state = actuation.send(state.replace(index=index), action[index], key, self.task, knobs)
        stepped = episode.apply_events(self.events["step"], state.replace(index=0), knobs)
        return stepped.replace(fields=state.fields), actuation.controls(stepped), stepped.fields

    def _observe(self, state: State, knobs: Knobs) -> tuple[State, Observation]:
        found = self.sense(state, knobs)
        fault = first_fault(found, self.quantities, self.guards)
        state, keys = episode.next_keys(state, len(state.agents))
        rows = []
        for index, key in enumerate(keys):
            truth = {name: found[term.key][index] for name, term in self.actor_terms.items()}
            view = state.replace(index=index)
            state, row = sensing.perceive(view, truth, self.actor_terms, key, knobs)
            rows.append(row)
        actor, critic = _zeroed(fault, (jnp.stack(rows), self._critic(found)))
        return state.replace(index=0), Observation(actor, critic, fault)

    def _conclude(
        self, state: State, action: jax.Array, seen: Fault, knobs: Knobs
    ) -> tuple[State, Outcome]:
        state, found, causes = self.judge(state, knobs)
        checked = {"policy.action": action, **found}
        fault = seen.or_else(first_fault(checked, self.quantities, self.guards))
        views = state.views()
        rewards = jnp.stack([found[term.key] for term in self.rewards.values()], axis=-1)
        metrics = _floats([_per_agent(term, views, knobs) for term in self.metrics.values()])
        rewards, metrics, causes, final_critic = _zeroed(
            fault, (rewards, metrics.reshape(-1, len(views)).T, causes, self._critic(found))
        )
        reward = rewards.sum(axis=-1) * self.task.control_dt
        returns = jnp.stack([agent.episode_return for agent in state.agents]) + reward
        done = causes.any() | fault.found
        shared = (state.terminated, done, fault, state.physics.overflow, state.age)
        terminated, dones, faults, overflow, length = jax.tree.map(
            lambda value: jnp.broadcast_to(value, reward.shape), shared
        )
        outcome = Outcome(
            reward=reward,
            terminated=terminated,
            done=dones,
            final_critic=final_critic,
            fault=faults,
            overflow=overflow,
            episode_return=returns,
            episode_length=length,
            rewards=rewards,
            causes=causes,
            metrics=metrics,
        )
        agents = zip(state.agents, returns, strict=True)
        state = state.replace(agents=tuple(a.replace(episode_return=r) for a, r in agents))
        fresh = episode.begin_episode(state, self.events["reset"], self.task, knobs)
        state = _choose(done, fresh, state)
        return episode.draw_commands(self.commands, state, self.task, knobs), outcome

    def _critic(self, found: Quantities) -> jax.Array:
        return jnp.hstack([found[term.key] for term in self.observations.values()])

    def _privileged_terms(self) -> dict[str, Bound]:
        for name, term in self.task.observations.critic.items():
            if name in self.actor_terms or term.noise or term.history > 1 or term.delay[1]:
                raise UserError(
                    f"task.observations.critic.{name}: the critic sees all of the actor's terms "
                    "already, and its own have no noise, delay or history."
                )
        return bind_all("observations.critic", self.task.observations.critic)

    def _learn_shapes(self) -> None:
        """Trace the terms once, to learn which fields, memories and sizes a world needs."""

        def probe() -> tuple[State, Quantities]:
            state = episode.blank_state(self.scene, self.task)
            state = episode.apply_events(self.events["reset"], state, {})
            state = episode.draw_commands(self.commands, state, self.task, {})
            state = episode.apply_events(self.events["interval"], state, {})
            state = state.replace(lasting=state.lasting.replace(fields=state.fields))
            state = episode.apply_events(self.events["startup"], state, {})
            stepped = episode.apply_events(self.events["step"], state, {})
            return stepped.replace(fields=state.fields), self.sense(stepped, {})

        state, found = jax.eval_shape(probe)
        self.sizes = {name: found[term.key].shape[1] for name, term in self.observations.items()}
        self.actor_sizes = {
            name: self.sizes[name] * term.config.history for name, term in self.actor_terms.items()
        }
        frames = jax.eval_shape(lambda: sensing.blank_frames(self.actor_terms, self.sizes))
        self._template = state.replace(agents=tuple(a.replace(frames=frames) for a in state.agents))


@contextlib.contextmanager
def no_breakpoints() -> Iterator[None]:
    """While only shapes are traced, a `breakpoint()` in a term would show no values."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *args, **kwargs: None
    try:
        yield
    finally:
        sys.breakpointhook = hook


def _floats(value: Any) -> jax.Array:
    return jnp.asarray(value, jnp.float32)


def _per_agent(term: Bound, views: list[State], knobs: Mapping[str, Any]) -> jax.Array:
    values = [_floats(term(knobs, view)) for view in views]
    if values[0].size != 1:
        raise UserError(f"{term.key} must return one number, not shape {values[0].shape}. Sum it.")
    return jnp.stack([value.reshape(()) for value in values])


def _choose(condition: jax.Array, chosen: State, other: State) -> State:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, other)


def _zeroed(fault: Fault, values: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    return tuple(jnp.where(fault.found, jnp.zeros_like(value), value) for value in values)
