"""All of training as one value, and an iteration as two pure functions of it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.config.schema import Config
from rlpipe.env import curricula, keys
from rlpipe.env.terms import Bound
from rlpipe.ppo import counter
from rlpipe.ppo.policy import Networks, Policy
from rlpipe.ppo.rollout import Actors, Transition, act_once, repeat
from rlpipe.ppo.samples import Mirrors
from rlpipe.ppo.update import Learner, Pace, new_learner, update
from rlpipe.training.arena import Arena, Context
from rlpipe.training.league import League
from rlpipe.training.statistics import summarize

Metrics = dict[str, jax.Array]


class Experience(struct.PyTreeNode):
    """The part of training that a rollout changes."""

    actors: Actors
    steps: jax.Array  # a `counter`
    levels: dict[str, jax.Array]  # of the curricula
    league: League | None


class TrainState(struct.PyTreeNode):
    learner: Learner
    experience: Experience


@dataclass(frozen=True, eq=False)
class Trainer:
    config: Config
    arena: Arena
    networks: Networks
    curricula: dict[str, Bound]
    mirrors: Mirrors | None
    rival: Policy | None = None  # an opponent from an earlier run

    def start(self, key: jax.Array) -> TrainState:
        config, opponent = self.config, self.config.task.opponent
        world_key, learner_key, noise_key = keys.states(key, 3)
        levels = {name: jnp.zeros(()) for name in self.curricula}
        knobs = curricula.knobs_at(config.task, levels)
        match = self.arena.start(world_key, config.worlds, knobs, stagger=opponent is None)
        _, seen = self.arena.env.observe(match.state, knobs)
        learner = new_learner(
            learner_key, seen.actor[:, 0], seen.critic[:, 0], self.networks, config.ppo
        )
        league = None
        if self.rival:
            league = League.of(self.rival, 1)
        elif opponent and opponent.kind == "league":
            league = League.of(learner.policy, opponent.league_size)
        carry = jnp.zeros((config.worlds * self.arena.learners, self.networks.carry_size))
        actors = Actors(match, carry, noise_key)
        return TrainState(learner, Experience(actors, jnp.zeros(2, jnp.uint32), levels, league))

    def context(self, experience: Experience) -> Context:
        return Context(curricula.knobs_at(self.config.task, experience.levels), experience.league)

    def collect(
        self, learner: Learner, experience: Experience, repeat: Callable[..., Any] = repeat
    ) -> tuple[Experience, Transition, Metrics]:
        config = self.config
        step = functools.partial(
            act_once, self.arena, self.networks, learner.policy, self.context(experience)
        )
        actors, rollout = repeat(step, experience.actors, config.rollout_steps)
        steps = counter.add(experience.steps, config.batch_steps)
        metrics = summarize(self.arena.env, rollout, learner.normalizers["critic"])
        league = self._score_bouts(experience.league, rollout, learner.policy, metrics)
        progress = curricula.Progress(counter.to_float(steps), dict(metrics))
        levels = {}
        for name, term in self.curricula.items():
            metrics[f"curriculum/{name}"] = level = experience.levels[name]
            levels[name] = jnp.clip(jnp.float32(term({}, level, progress)), 0, 1)
        return Experience(actors, steps, levels, league), rollout, metrics

    def learn(self, learner: Learner, rollout: Transition, pace: Pace) -> tuple[Learner, Metrics]:
        return update(learner, rollout, pace, self.networks, self.config.ppo, self.mirrors)

    def pace(self, step: int) -> Pace:
        remaining = max(0, 1 - step / self.config.steps)
        return Pace(np.float32(self.config.ppo.lr), np.float32(remaining))

    def _score_bouts(
        self, league: League | None, rollout: Transition, policy: Policy, metrics: Metrics
    ) -> League | None:
        """Add the win rates to `metrics`, and let the league grow."""
        opponent = self.config.task.opponent
        if opponent is None or opponent.kind == "shared":
            return league
        outcome, scripted = rollout.outcome, self.arena.scripted(self.config.worlds)
        won = outcome.causes[..., self.arena.env.causes.index(opponent.win)]
        if scripted.any():
            metrics["win_rate/scripted"] = (won & scripted).sum() / (outcome.done & scripted).sum()
        if league is None:
            return None
        wins, bouts = (won & ~scripted).sum(), (outcome.done & ~scripted).sum()
        metrics[f"win_rate/{opponent.kind}"] = wins / bouts
        if opponent.kind == "league":
            league = league.after(wins, bouts, policy, opponent)
            metrics["league/snapshots"] = league.joined
        return league
