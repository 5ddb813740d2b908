"""Who learns and who is frozen: turns an env's agents into the learner's rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.env.env import Env, Observation, Outcome
from rlpipe.env.faults import Fault
from rlpipe.env.state import State
from rlpipe.env.terms import Bound, Knobs
from rlpipe.ppo.policy import Networks
from rlpipe.training.league import League


class Context(NamedTuple):
    """What stays fixed during a rollout."""

    knobs: Knobs
    league: League | None


class Match(struct.PyTreeNode):
    state: State
    rival_action: jax.Array  # chosen when observing, played when stepping
    rival_carry: jax.Array


@dataclass(frozen=True)
class Arena:
    """Without a script or rival networks, every agent learns. Otherwise the second is frozen."""

    env: Env
    script: Bound | None = None
    rival: Networks | None = None
    scripted_share: float = 0

    @property
    def learners(self) -> int:
        return 1 if self.script or self.rival else len(self.env.scene.robots)

    def scripted(self, worlds: int) -> np.ndarray:
        """Which worlds face the script. They are spread evenly, over devices and slots alike."""
        golden = (np.arange(worlds) * 0.6180339887) % 1
        return golden < (self.scripted_share if self.rival else bool(self.script))

    def start(
        self, key: jax.Array, worlds: int, knobs: Knobs, stagger: bool, level: int = 0
    ) -> Match:
        frozen = len(self.env.scene.robots) - self.learners
        return Match(
            self.env.start(key, worlds, knobs, stagger, level),
            jnp.zeros((worlds, frozen, self.env.action_size)),
            jnp.zeros((worlds, self.rival.carry_size if self.rival else 0)),
        )

    def observe(self, match: Match, context: Context) -> tuple[Match, Observation]:
        state, seen = self.env.observe(match.state, context.knobs)
        match = match.replace(state=state)
        if self.rival:
            match = self._league_acts(match, seen.actor[:, 1], context)
        if self.script:
            script = self.script
            moves = self.env.over_worlds(lambda one: script(context.knobs, one.opponent))(state)
            chosen = self.scripted(len(moves))[:, None, None]
            match = match.replace(
                rival_action=jnp.where(chosen, moves[:, None], match.rival_action)
            )
        return match, seen.replace(actor=self._rows(seen.actor), critic=self._rows(seen.critic))

    def step(
        self, match: Match, action: jax.Array, seen: Fault, context: Context
    ) -> tuple[Match, Outcome]:
        state, outcome = self.env.step(
            match.state, self.actions(match, action), seen, context.knobs
        )
        carry = jnp.where(outcome.done[:, :1], 0, match.rival_carry)
        rested = jnp.zeros_like(match.rival_action)
        return Match(state, rested, carry), jax.tree.map(self._rows, outcome)

    def actions(self, match: Match, rows: jax.Array) -> jax.Array:
        """Every agent's action, by world."""
        own = rows.reshape(-1, self.learners, self.env.action_size)
        return jnp.concatenate([own, match.rival_action], axis=1)

    def trace(self, match: Match) -> dict[str, jax.Array]:
        return {"qpos": match.state.qpos, "qvel": match.state.qvel}

    def _rows(self, values: jax.Array) -> jax.Array:
        return values[:, : self.learners].reshape(len(values) * self.learners, *values.shape[2:])

    def _league_acts(self, match: Match, obs: jax.Array, context: Context) -> Match:
        """World i faces slot i modulo the number of slots, so each member runs once."""
        assert self.rival and context.league
        slots = context.league.slots

        def by_slot(values: jax.Array) -> jax.Array:
            return values.reshape(len(values) // slots, slots, values.shape[1])

        act: Any = jax.vmap(self.rival.act, in_axes=(0, 1, 1), out_axes=1)
        carry, mean = act(context.league.playing(), by_slot(match.rival_carry), by_slot(obs))
        return match.replace(
            rival_action=mean.reshape(match.rival_action.shape),
            rival_carry=carry.reshape(match.rival_carry.shape),
        )
