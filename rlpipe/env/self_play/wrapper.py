"""Self-play: a wrapper that plays the second agent of each world, and shows only the first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.task import Opponent
from rlpipe.config.sizing import require_multiple
from rlpipe.env.protocol import EnvState, Info, Metrics, TrainingEnv
from rlpipe.env.self_play.league import League
from rlpipe.env.task.env import TaskEnv
from rlpipe.env.terms import Overrides, bind
from rlpipe.errors import UserError, suggest


@dataclass(frozen=True)
class Rival:
    """A frozen policy. Without `weights`, it is the learner's own past."""

    act: Callable[[Any, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
    group: str
    carry_size: int
    weights: Any = None


def with_opponent(
    env: TaskEnv, config: Opponent, learner: Rival | None, other: Rival | None
) -> Any:
    """The environment that `task.opponent` asks for. `other` is the policy of another run.

    Without a `learner` it is for evaluation. A learner and a league both change, so progress is
    then measured against the script.
    """
    if config.win not in env.names.causes:
        advice = suggest(config.win, env.names.causes)
        raise UserError(f"task.opponent.win: no such termination. {advice}")
    if other:
        return SelfPlay(env, config, other, slots=1, scripted_share=0)
    if learner and config.kind == "shared":
        return env
    if learner and config.kind == "league":
        reason = "the worlds do not divide among task.opponent.league_size slots"
        require_multiple(env.worlds, config.league_size, reason)
        return SelfPlay(env, config, learner, config.league_size, config.scripted_share)
    return SelfPlay(env, config, None, slots=0, scripted_share=1)


class SelfPlay(TrainingEnv):
    """World i faces the script, or else the league's slot i modulo `slots`."""

    def __init__(
        self, env: TaskEnv, config: Opponent, rival: Rival | None, slots: int, scripted_share: float
    ) -> None:
        self.env, self.config, self.rival, self.slots = env, config, rival, slots
        self.num_envs, self.spec, self.names = env.worlds, env.spec, env.names
        self.episode_steps, self.control_dt = env.episode_steps, env.control_dt
        self.script = bind("task.opponent.script", config.script)
        # The golden ratio spreads them evenly, over devices and slots alike.
        self.scripted = (np.arange(env.worlds) * 0.6180339887) % 1 < scripted_share

    @property
    def unwrapped(self) -> TaskEnv:
        return self.env

    def reset(self, key: jax.Array, pinned: Overrides | None = None) -> EnvState:
        state = self.env.reset(key, pinned)
        carry = jnp.zeros((self.num_envs, self.rival.carry_size if self.rival else 0))
        state = self._first_agents(state, carry)
        frozen = self.rival and self.rival.weights is not None
        return self.with_first_policy(state, None) if frozen else state

    def with_first_policy(self, state: EnvState, policy: Any) -> EnvState:
        if not self.rival:
            return state
        weights = policy if self.rival.weights is None else self.rival.weights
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

    def suspects(
        self, state: EnvState, action: jax.Array, quantity: str, row: int, jit: Callable[..., Any]
    ) -> list[Callable[[], jax.Array]]:
        return self.env.suspects(state, self._both_act(state, action)[0], quantity, 2 * row, jit)

    def _both_act(self, state: EnvState, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """All agents' actions, and the rival's next carry."""
        theirs, carry = jnp.zeros_like(action), state.worlds.extra["carry"]
        if self.rival:  # each member runs once, on the worlds of its slot
            inputs = carry, state.worlds.extra["obs"]
            shape = (self.num_envs // self.slots, self.slots)
            by_slot = [part.reshape(*shape, part.shape[1]) for part in inputs]
            act = jax.vmap(self.rival.act, in_axes=(0, 1, 1), out_axes=1)
            theirs, after = act(state.shared.extra.playing(), *by_slot)
            theirs, carry = theirs.reshape(action.shape), after.reshape(carry.shape)
        if self.scripted.any():
            overrides = self.env.world(state.shared).overrides
            script = self.env.over_worlds(lambda world: self.script(overrides, world.opponent))
            theirs = jnp.where(self.scripted[:, None], script(state.worlds.state), theirs)
        return jnp.stack([action, theirs], axis=1), carry

    def _first_agents(self, state: EnvState, carry: jax.Array) -> EnvState:
        def of_agent(index: int, tree: Any) -> Any:
            return jax.tree.map(lambda a: a.reshape(self.num_envs, 2, *a.shape[1:])[:, index], tree)

        seen = of_agent(1, state.obs[self.rival.group]) if self.rival else None
        worlds = state.worlds.replace(extra={"carry": carry, "obs": seen})
        own = of_agent(0, state.replace(worlds=None, shared=None))
        return own.replace(worlds=worlds, shared=state.shared)
