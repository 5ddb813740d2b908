"""One world of a task: its start, and what happens before and after the physics of a step."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from rlpipe.config.schema import Guards
from rlpipe.config.sections.task import PRIVILEGED
from rlpipe.env.faults import Fault, first_fault, zeroed
from rlpipe.env.keys import split
from rlpipe.env.protocol import TIME_OUT, EnvState, Info, Observations
from rlpipe.env.state import State
from rlpipe.env.task import actuation, episode, sensing
from rlpipe.env.task.bound import BoundTask, Quantities, floats
from rlpipe.env.task.commands import draw_commands
from rlpipe.env.terms import Bound, Overrides
from rlpipe.errors import UserError
from rlpipe.physics.interface import Fields


@dataclass(frozen=True)
class World:
    """Pure functions of one world. Observations and results have one row per agent."""

    task: BoundTask
    guards: Guards
    overrides: Overrides

    def start(self, key: jax.Array, stagger: bool, level: int) -> State:
        """Create a world. `stagger` randomises its clock, to spread time-outs over iterations."""
        task, (key, (clock_key,)) = self.task, split(key, 1)
        state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), task.template)
        blank = task.blank()
        state = state.replace(
            physics=blank.physics,
            fields={name: blank.field(name) for name in state.fields},
            persistent=state.persistent.replace(
                key=key, level=jnp.int32(level), kind=blank.persistent.kind
            ),
        )
        state = episode.apply_events(task.events["startup"], state, self.overrides)
        kept = {name: state.fields[name] for name in state.persistent.fields}
        state = self.restart(state.replace(persistent=state.persistent.replace(fields=kept)))
        clock = jax.random.uniform(clock_key) * task.episode_steps * stagger
        return state.replace(step=clock.astype(jnp.int32))

    def restart(self, state: State) -> State:
        """Begin a new episode, with its commands."""
        return self._with_commands(self._fresh(state))

    def observe(self, state: State, again: bool = False) -> tuple[State, Observations, Fault]:
        """Compute the observations, which are zeros in a world that has a fault."""
        found = self.task.sense(state, self.overrides)
        fault = first_fault(found, self.task.quantities, self.guards)
        state, obs = self._perceive(state, found, again)
        return state, zeroed(fault, obs), fault

    def act(self, state: State, action: jax.Array) -> tuple[State, jax.Array, Fields]:
        """Apply events and actuation, before physics. Returns the state, ctrl and model fields."""
        config, overrides = self.task.config, self.overrides
        intervals = self.task.events["interval"]
        state, keys = episode.next_keys(state, len(intervals) + len(state.agents))
        for event, key in zip(intervals, keys, strict=False):
            period = config.steps(event.config.every_s)
            due = state.staggered_step(period) % period == period - 1
            state = episode.select(due, episode.apply_event(event, state, key, overrides), state)
        for index, key in enumerate(keys[len(intervals) :]):
            state = actuation.send(
                state.replace(index=index), action[index], key, config, overrides
            )
        stepped = episode.apply_events(self.task.events["step"], state.replace(index=0), overrides)
        kept = stepped.replace(fields=state.fields | episode.mocap_fields(stepped))
        ctrl = actuation.controls(stepped, self.task.actions, config.actuation.clamp)
        return kept, ctrl, stepped.fields

    def evaluate_terms(self, state: State) -> tuple[State, Quantities, jax.Array]:
        """Evaluate terminations, observations and rewards, after physics.

        Returns the state, the terms' values by config key, and the cause of the episode's end.
        """
        task, terminations = self.task, self.task.terminations
        ended = {name: self.per_agent(t, state).astype(bool) for name, t in terminations.items()}
        clock = jnp.full(len(state.agents), state.step >= task.episode_steps)
        ended[TIME_OUT] = ended.get(TIME_OUT, False) | clock
        fatal = [ended[name] for name, term in terminations.items() if not term.config.time_out]
        state = state.replace(terminated=jnp.any(jnp.array(fatal, bool)))
        found = task.sense(state, self.overrides)
        for term in task.rewards.values():
            found[term.key] = term.setting("weight", self.overrides) * self.per_agent(term, state)
        return state, found, self._one_cause(ended)

    def finish_step(self, state: State, action: jax.Array, seen: Fault) -> tuple[State, EnvState]:
        """Score the step, and reset if it ended. `seen` is the previous observation's fault."""
        task, (state, found, causes) = self.task, self.evaluate_terms(state)
        checked = {"policy.action": action, **found}
        fault = seen.or_else(first_fault(checked, task.quantities, self.guards))
        rewards = jnp.stack([found[term.key] for term in task.rewards.values()], axis=-1)
        metrics = {name: self.per_agent(term, state) for name, term in task.metrics.items()}
        rewards, metrics, causes, final_obs = zeroed(
            fault, (rewards, metrics, causes, self._perceive(state, found)[1])
        )
        rate = rewards.sum(axis=-1)
        if (least := task.config.min_reward) is not None:
            rate = jnp.where(fault.found, 0, jnp.maximum(rate, least))
        reward = rate * task.config.control_dt
        returns = jnp.stack([agent.episode_return for agent in state.agents]) + reward
        done = causes.any() | fault.found
        common = (state.terminated, done, fault, state.physics.overflow, state.age)
        terminated, dones, faults, overflow, length = jax.tree.map(
            lambda value: jnp.broadcast_to(value, reward.shape), common
        )
        info = Info(faults, overflow, returns, length, rewards, causes)
        result = EnvState(
            {}, final_obs, reward, terminated, dones & ~terminated, metrics, info=info
        )
        agents = zip(state.agents, returns, strict=True)
        state = state.replace(agents=tuple(a.replace(episode_return=r) for a, r in agents))
        return self._with_commands(episode.select(done, self._fresh(state), state)), result

    def per_agent(self, term: Bound, state: State) -> jax.Array:
        """Evaluate a scalar term for each agent."""
        values = [floats(term(self.overrides, view)) for view in state.views()]
        if values[0].size != 1:
            shape = values[0].shape
            raise UserError(f"{term.key} must return one number, not shape {shape}. Sum it.")
        return jnp.stack([value.reshape(()) for value in values])

    def _one_cause(self, ended: dict[str, jax.Array]) -> jax.Array:
        """The cause of the episode's end, as (agents, causes) with at most one true in a row.

        Of several at once, a win counts, then a termination, then a time-out, each in the config's
        order. The episode's clock comes last.
        """
        task, opponent = self.task, self.task.config.opponent

        def precedence(name: str) -> tuple[bool, bool]:
            fatal = name in task.terminations and not task.terminations[name].config.time_out
            return not (opponent and name == opponent.win), not fatal

        counted, taken = {}, jnp.zeros((), bool)
        for name in sorted(task.causes, key=precedence):
            counted[name], taken = ended[name] & ~taken, taken | ended[name]
        return jnp.stack([counted[name] for name in task.causes], axis=-1)

    def _fresh(self, state: State) -> State:
        task = self.task
        return episode.begin_episode(state, task.events["reset"], task.config, self.overrides)

    def _with_commands(self, state: State) -> State:
        return draw_commands(self.task.commands, state, self.task.config, self.overrides)

    def _perceive(
        self, state: State, found: Quantities, again: bool = False
    ) -> tuple[State, Observations]:
        state, keys = episode.next_keys(state, len(state.agents))
        obs = {}
        for number, (group, terms) in enumerate(self.task.sensed.items()):
            rows = []
            for index, key in enumerate(keys):
                truth = {name: found[term.key][index] for name, term in terms.items()}
                own_key = jax.random.fold_in(key, number) if number else key
                view = state.replace(index=index)
                state, row = sensing.perceive(view, truth, terms, own_key, self.overrides, again)
                rows.append(row)
            obs[group] = jnp.stack(rows)
        if terms := self.task.groups.get(PRIVILEGED, {}):
            obs[PRIVILEGED] = jnp.hstack([found[term.key] for term in terms.values()])
        return state.replace(index=0), obs
