"""Self-play: a wrapper that plays the second agent of each world, and shows only the first."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.task import Opponent
from rlpipe.config.sizing import require_multiple
from rlpipe.env.protocol import EnvState, Info, Metrics
from rlpipe.env.self_play.league import League
from rlpipe.env.task.env import TaskEnv
from rlpipe.env.terms import Overrides, bind
from rlpipe.env.training_env import OpponentPolicy, TrainingEnv
from rlpipe.errors import UserError, suggest


class TwoPlayerEnv(TaskEnv):
    """A task with `task.opponent`. Both agents of each world take their actions from the caller."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.shared_parts = {**self.shared_parts, "extra": "league's members"}

    def with_opponent(
        self, learner: OpponentPolicy | None, frozen: OpponentPolicy | None
    ) -> TrainingEnv:
        """Wrap the task as `task.opponent.kind` says, or with the `frozen` policy as opponent.

        An evaluation has no `learner`. It plays against the script, which unlike a league gives
        the same measure all through training.
        """
        config = self.task.config.opponent
        assert config
        if config.win not in self.names.causes:
            advice = suggest(config.win, self.names.causes)
            raise UserError(f"task.opponent.win: no such termination. {advice}")
        if frozen:
            return SelfPlay(self, config, frozen, slots=1, scripted_share=0)
        if learner and config.kind == "shared":
            return self
        if learner and config.kind == "league":
            reason = "the worlds do not divide among task.opponent.league_size slots"
            require_multiple(self.worlds, config.league_size, reason)
            return SelfPlay(self, config, learner, config.league_size, config.scripted_share)
        return SelfPlay(self, config, None, slots=0, scripted_share=1)


class SelfPlay(TrainingEnv):
    """Plays each world's second agent: by the script, or world i by league slot i % `slots`."""

    def __init__(
        self,
        env: TaskEnv,
        config: Opponent,
        opponent: OpponentPolicy | None,
        slots: int,
        scripted_share: float,
    ) -> None:
        self.env, self.config, self.opponent, self.slots = env, config, opponent, slots
        self.num_envs, self.spec = env.worlds, env.spec
        kind = config.kind if opponent else "scripted"
        self.names = env.names._replace(headline=f"win_rate/{kind}")
        self.scene, self.task, self.shared_parts = env.scene, env.task, env.shared_parts
        self.episode_steps, self.control_dt = env.episode_steps, env.control_dt
        self.script = bind("task.opponent.script", config.script)
        # The golden ratio spreads the scripted worlds evenly, over devices and slots alike.
        self.scripted = (np.arange(env.worlds) * 0.6180339887) % 1 < scripted_share

    @property
    def unwrapped(self) -> TaskEnv:
        return self.env

    def reset(self, key: jax.Array, pinned: Overrides | None = None) -> EnvState:
        state = self.env.reset(key, pinned)
        carry = jnp.zeros((self.num_envs, self.opponent.carry_size if self.opponent else 0))
        state = self._first_agents(state, carry)
        frozen = self.opponent and self.opponent.weights is not None
        return self.with_initial_policy(state, None) if frozen else state

    def with_initial_policy(self, state: EnvState, policy: Any) -> EnvState:
        if not self.opponent:
            return state
        weights = policy if self.opponent.weights is None else self.opponent.weights
        return state.replace(shared=state.shared.replace(extra=League.of(weights, self.slots)))

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        both, carry = self._both_act(state, action)
        state = self.env.step(state, both)
        return self._first_agents(state, jnp.where(state.done[::2, None], 0, carry))

    def observe(self, state: EnvState) -> EnvState:
        return self._first_agents(self.env.observe(state), state.worlds.extra["carry"])

    def after_rollout(
        self, state: EnvState, info: Info, policy: Any, steps: jax.Array, metrics: Metrics
    ) -> tuple[EnvState, Metrics]:
        """Add the win rates to the metrics, and let the league grow."""
        league, scripted, metrics = state.shared.extra, self.scripted, dict(metrics)
        won = info.causes[..., self.names.causes.index(self.config.win)]
        ended = info.causes.any(axis=-1) | info.fault.found
        if scripted.any():
            metrics["win_rate/scripted"] = (won & scripted).sum() / (ended & scripted).sum()
        if league:
            wins, bouts = (won & ~scripted).sum(), (ended & ~scripted).sum()
            metrics[f"win_rate/{self.config.kind}"] = wins / bouts
            if self.config.kind == "league":
                league = league.after(wins, bouts, policy, self.config)
                metrics["league/snapshots"] = league.joined
        state = state.replace(shared=state.shared.replace(extra=league))
        return self.env.after_rollout(state, info, policy, steps, metrics)

    def trace(self, state: EnvState) -> dict[str, jax.Array]:
        return self.env.trace(state)

    def element_names(self, quantity: str) -> Sequence[str]:
        return self.env.element_names(quantity)

    def fault_advice(self, quantity: str) -> str:
        return self.env.fault_advice(quantity)

    def fault_sources(
        self, state: EnvState, action: jax.Array, quantity: str, row: int, jit: Callable[..., Any]
    ) -> list[Callable[[], jax.Array]]:
        both = self._both_act(state, action)[0]
        return self.env.fault_sources(state, both, quantity, 2 * row, jit)

    def _both_act(self, state: EnvState, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Both agents' actions, and the opponent's next carry."""
        theirs, carry = jnp.zeros_like(action), state.worlds.extra["carry"]
        if self.opponent:  # each member runs once, on the worlds of its slot
            inputs = carry, state.worlds.extra["obs"]
            shape = (self.num_envs // self.slots, self.slots)
            by_slot = [part.reshape(*shape, part.shape[1]) for part in inputs]
            act = jax.vmap(self.opponent.act, in_axes=(0, 1, 1), out_axes=1)
            theirs, after = act(state.shared.extra.playing(), *by_slot)
            theirs, carry = theirs.reshape(action.shape), after.reshape(carry.shape)
        if self.scripted.any():
            overrides = self.env.world(state.shared).overrides
            script = self.env.over_worlds(lambda world: self.script(overrides, world.opponent))
            theirs = jnp.where(self.scripted[:, None], script(state.worlds.state), theirs)
        return jnp.stack([action, theirs], axis=1), carry

    def _first_agents(self, state: EnvState, carry: jax.Array) -> EnvState:
        """Keep only the first agents' rows, and store what the opponent needs for its next step."""

        def of_agent(index: int, tree: Any) -> Any:
            return jax.tree.map(lambda a: a.reshape(self.num_envs, 2, *a.shape[1:])[:, index], tree)

        seen = of_agent(1, state.obs[self.opponent.group]) if self.opponent else None
        worlds = state.worlds.replace(extra={"carry": carry, "obs": seen})
        own = of_agent(0, state.replace(worlds=None, shared=None))
        return own.replace(worlds=worlds, shared=state.shared)
