"""Scoring a policy: whole episodes with mean actions, from fixed starts."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.terrain import FLAT
from rlpipe.env import keys
from rlpipe.env.protocol import EnvState
from rlpipe.env.training_env import Picture, TrainingEnv
from rlpipe.evaluate.recording import as_episodes
from rlpipe.learn.algorithm import Algorithm
from rlpipe.physics.compiling import options_for


class Starts(NamedTuple):
    """The random key of an evaluation's episodes, which differs from every training key."""

    purpose: int = 0x5EED
    seed: int = 0

    @property
    def key(self) -> np.ndarray:
        """The random generator's state."""
        return np.array(self, np.uint32)


TEST = Starts()  # of a run's final score, whatever its seed, so that runs can be compared
VALIDATION = Starts(0x5EEE)  # the episodes on which the best checkpoint is chosen


class Result(NamedTuple):
    """An evaluation's scores, and the poses of its first world for a video."""

    scores: dict[str, float]
    picture: Picture | None
    episodes: dict[str, np.ndarray] | None  # if they were recorded
    setting: dict[str, Any]  # the engine, the terrain and the number of episodes

    def record(self, step: int) -> dict[str, Any]:
        """The contents of eval.json, before the tests are added."""
        return {"format": 1, "step": step, **self.setting, **self.scores}


class PlayerState(NamedTuple):
    """The state of a `Player` between two steps."""

    env: EnvState
    carry: jax.Array
    key: jax.Array


@dataclass(frozen=True, eq=False)
class Player:
    """Runs a policy's mean actions in an environment.

    Without an algorithm, the actions are uniform within ±`noise`: 0 for the zero agent, and 1 for
    the random agent.
    """

    env: TrainingEnv
    algorithm: Algorithm | None
    engine: str
    noise: float = 0

    def start(
        self, key: Any = TEST.key, pinned: Mapping[str, Any] | None = None, other: Any = None
    ) -> PlayerState:
        """Reset all worlds.

        `pinned` replaces config values, and `other` is the weights of a policy that the
        environment runs itself.
        """
        world_key, noise_key = keys.states(key, 2)
        state = self.env.reset(world_key, pinned)
        if other is not None:
            state = self.env.with_initial_policy(state, other)
        carry_size = self.algorithm.carry_size if self.algorithm else 0
        return PlayerState(state, jnp.zeros((self.env.num_envs, carry_size)), noise_key)

    def step(self, weights: Any, playing: PlayerState) -> PlayerState:
        """Act and step once in all worlds."""
        state, carry, key = playing
        if self.algorithm:
            obs = state.obs[self.algorithm.actor_group]
            action, carry = self.algorithm.apply(weights, carry, obs)
        else:
            key, (noise_key,) = keys.split(key, 1)
            shape = (len(carry), self.env.action_size)
            action = self.noise * jax.random.uniform(noise_key, shape, minval=-1)
        state = self.env.step(state, action)
        return PlayerState(state, jnp.where(state.done[:, None], 0, carry), key)

    @functools.cached_property
    def play(self) -> Any:
        """The compiled rollout: (steps, weights, *start) -> results, pictures and snapshots."""

        def play(steps: int, weights: Any, *start: Any) -> Any:
            def step(playing: PlayerState, _: None) -> Any:
                after = self.step(weights, playing)
                results = after.env.replace(obs=None, final_obs=None, worlds=None, shared=None)
                env = self.env.unwrapped
                kept = env.snapshots(playing.env, after.env) if env.recording else None
                return after, (results, env.picture(playing.env), kept)

            return jax.lax.scan(step, self.start(*start), length=steps)[1]

        return jax.jit(play, static_argnums=0, compiler_options=options_for(self.engine))

    def evaluate(self, weights: Any, starts: Starts = TEST, *start: Any) -> Result:
        """Score each world's first episode. Further arguments are passed to `Player.start`."""
        names, episodes = self.env.names, self.env.num_envs
        played = self.play(self.env.episode_steps, weights, starts.key, *start)
        steps, picture, snapshots = jax.device_get(played)
        first = np.cumsum(steps.done, axis=0) - steps.done == 0  # each world's first episode
        returns = (steps.reward * first).sum(axis=0)
        columns = [steps.metrics[name][first] for name in names.metrics]
        means = np.stack(columns, axis=1).mean(axis=0) if columns else []
        scores = {
            "return": returns.mean(),
            "return_std": returns.std(),
            "length": first.sum() / episodes,
            **dict(zip(names.metrics, means, strict=True)),
            **{
                name: steps.metrics[name][first & steps.done].mean() for name in names.final_metrics
            },
            "terminated": steps.terminated[first].sum() / episodes,
            "faults": (steps.info.fault.quantity[first] >= 0).sum(),
        }
        shares = steps.info.causes[first].sum(axis=0) / episodes
        scores |= {f"ended_{name}": s for name, s in zip(names.causes, shares, strict=True)}
        defined = {name: float(value) for name, value in scores.items() if np.isfinite(value)}
        recorded = snapshots and as_episodes(self.env, steps, *snapshots)
        terrain = self.env.scene.terrain.kind if self.env.scene else FLAT
        setting = {"physics": self.engine, "terrain": terrain, "episodes": episodes}
        return Result(defined, picture, recorded, setting)
