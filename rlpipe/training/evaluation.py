"""Scoring a policy: whole episodes with mean actions, from starts that never change."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.schema import Config
from rlpipe.env import keys
from rlpipe.env.env import Env, Outcome
from rlpipe.env.terms import bind
from rlpipe.ppo.policy import Networks, Policy
from rlpipe.ppo.rollout import Actors
from rlpipe.training.arena import Arena, Context
from rlpipe.training.compiling import options_for

KEY = np.array([0x5EED, 0], np.uint32)  # no training seed gives this key


class Result(NamedTuple):
    scores: dict[str, float]
    # World 0, through all its resets.
    qpos: np.ndarray
    markers: dict[str, np.ndarray]

    def record(self, config: Config, step: int) -> dict[str, Any]:
        """What goes into eval.json."""
        setting = {"step": step, "physics": config.physics.engine, "terrain": config.terrain.kind}
        return {"format": 1, **setting, "episodes": config.eval.episodes, **self.scores}


def evaluation_arena(config: Config, env: Env, rival: Networks | None) -> Arena:
    """A learner and a league both change, so progress is measured against the script."""
    if rival or config.task.opponent is None:
        return Arena(env, rival=rival)
    return Arena(env, bind("task.opponent.script", config.task.opponent.script))


@dataclass(frozen=True, eq=False)
class Player:
    """Without networks, it acts by `noise` alone: zero for a limp robot, one for a flailing one."""

    arena: Arena
    networks: Networks | None
    engine: str
    noise: float = 0

    def start(self, worlds: int, context: Context) -> Actors:
        world_key, noise_key = keys.states(KEY, 2)
        past_the_top = self.arena.env.scene.terrain.levels  # from there, a world goes to any level
        match = self.arena.start(world_key, worlds, context.knobs, False, past_the_top)
        carry = jnp.zeros((worlds, self.networks.carry_size if self.networks else 0))
        return Actors(match, carry, noise_key)

    def step(
        self, policy: Policy | None, context: Context, actors: Actors
    ) -> tuple[Actors, Outcome]:
        match, seen = self.arena.observe(actors.worlds, context)
        carry, key = actors.carry, actors.key
        if self.networks and policy:
            carry, action = self.networks.act(policy, carry, seen.actor)
        else:
            key, (noise_key,) = keys.split(key, 1)
            shape = (len(carry), self.arena.env.action_size)
            action = self.noise * jax.random.uniform(noise_key, shape, minval=-1)
        match, outcome = self.arena.step(match, action, seen.fault, context)
        return Actors(match, jnp.where(outcome.done[:, None], 0, carry), key), outcome

    def picture(self, actors: Actors, context: Context) -> tuple[jax.Array, dict[str, jax.Array]]:
        state = jax.tree.map(lambda leaf: leaf[0], actors.worlds.state)
        markers = self.arena.env.markers
        return state.qpos, {name: term(context.knobs, state) for name, term in markers.items()}

    @functools.cached_property
    def play(self) -> Any:
        """(worlds, steps, policy, context) -> every step's outcome, and world 0's picture."""
        options = options_for(self.engine)
        return jax.jit(self._play, static_argnums=(0, 1), compiler_options=options)

    def _play(self, worlds: int, steps: int, policy: Policy | None, context: Context) -> Any:
        def step(actors: Actors, _: None) -> Any:
            after, outcome = self.step(policy, context, actors)
            return after, (outcome.replace(final_critic=None), self.picture(actors, context))

        return jax.lax.scan(step, self.start(worlds, context), length=steps)[1]

    def evaluate(self, episodes: int, policy: Policy | None, context: Context) -> Result:
        env = self.arena.env
        outcome, picture = jax.device_get(self.play(episodes, env.episode_steps, policy, context))
        first = np.cumsum(outcome.done, axis=0) - outcome.done == 0  # each world's first episode
        returns = (outcome.reward * first).sum(axis=0)
        scores = {
            "return": returns.mean(),
            "return_std": returns.std(),
            "length": first.sum() / episodes,
            **dict(zip(env.metrics, outcome.metrics[first].mean(axis=0), strict=True)),
            "terminated": outcome.terminated[first].sum() / episodes,
            "faults": (outcome.fault.quantity[first] >= 0).sum(),
        }
        shares = outcome.causes[first].sum(axis=0) / episodes
        scores |= {f"ended_{name}": share for name, share in zip(env.causes, shares, strict=True)}
        defined = {name: float(value) for name, value in scores.items() if np.isfinite(value)}
        return Result(defined, *picture)
