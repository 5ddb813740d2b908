"""MuJoCo Playground's environments, with fresh resets and true time-outs.

Playground's own wrappers restart every episode from the same stored state, and keep what the last
one left in `info`. Rewards are on Playground's own scale.
"""

import contextlib
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from rlpipe.config.validate import flatten
from rlpipe.env.protocol import EnvState, Observations, Snapshot
from rlpipe.errors import UserError, suggest

GROUPS = {"state": "actor", "privileged_state": "critic"}
COHORTS = 32  # worlds time out in this many groups, since a step with a reset costs double
CHUNK = 512  # worlds that a CPU steps together


def make(
    num_envs: int, name: str, overrides: Mapping[str, Any], training: bool = False
) -> "PlaygroundEnv":
    """`overrides` change the environment's own config, key by key."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            from mujoco_playground import registry
            from mujoco_playground._src import mjx_env
    except ImportError as error:
        raise UserError(f"{error}. Install the extra `playground`.") from None
    if name not in registry.ALL_ENVS:
        raise UserError(f"task.env={name}: no such one. {suggest(name, registry.ALL_ENVS)}")
    if "MENAGERIE_ROOT" in os.environ:  # otherwise Playground clones Menagerie for its robots
        mjx_env.MENAGERIE_PATH = type(mjx_env.MENAGERIE_PATH)(Path(os.environ["MENAGERIE_ROOT"]))
    config = registry.get_default_config(name)
    # Warp's data has arrays without a world axis, so single worlds could not be reset or saved.
    env = registry.load(name, config, {"impl": "jax", **flatten(dict(overrides))})
    return PlaygroundEnv(env, num_envs, config.episode_length, config.action_repeat, training)


class PlaygroundEnv:
    """Many worlds of one environment. In training, their first episodes are cut at random."""

    def __init__(
        self, env: Any, num_envs: int, episode_length: int, repeat: int, training: bool
    ) -> None:
        self.env, self.num_envs, self.repeat, self.stagger = env, num_envs, repeat, training
        self.action_size, self.control_dt = env.action_size, env.dt * repeat
        self.episode_steps = episode_length // repeat

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode in every world."""
        keys = jax.random.key_data(jax.random.split(key, (self.num_envs, 2)))
        inner = self._over_worlds(self.env.reset, keys[:, 0])
        cohort = self.stagger * jax.random.randint(key, (self.num_envs,), 0, COHORTS)
        clock = cohort * self.episode_steps // COHORTS
        obs, never = _groups(inner.obs), jnp.zeros(self.num_envs, bool)
        worlds = {"state": inner, "clock": clock, "key": keys[:, 1]}
        return EnvState(obs, obs, inner.reward, never, never, dict(inner.metrics), worlds)

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""
        inner, reward = state.worlds["state"], jnp.zeros(self.num_envs)
        terminated, clock = jnp.zeros(self.num_envs, bool), state.worlds["clock"] + 1
        for _ in range(self.repeat):
            inner = self._over_worlds(self.env.step, inner, action)
            reward, terminated = reward + inner.reward * ~terminated, terminated | (inner.done > 0)
        done = terminated | (clock >= self.episode_steps)
        keys = jax.vmap(jax.random.split)(state.worlds["key"])

        def restarted() -> Any:
            def choose(fresh: jax.Array, old: jax.Array) -> jax.Array:
                return jnp.where(
                    done.reshape(-1, *[1] * (old.ndim - 1)), fresh.astype(old.dtype), old
                )

            return jax.tree.map(choose, self._over_worlds(self.env.reset, keys[:, 0]), inner)

        after = jax.lax.cond(done.any(), restarted, lambda: inner)
        worlds = {"state": after, "clock": clock * ~done, "key": keys[:, 1]}
        endings, metrics = (terminated, done & ~terminated), dict(inner.metrics)
        return EnvState(_groups(after.obs), _groups(inner.obs), reward, *endings, metrics, worlds)

    def snapshot(self, state: EnvState) -> Snapshot:
        """For `eval.record`."""
        inner = state.worlds["state"]
        command = inner.info.get("command", jnp.zeros((self.num_envs, 0)))
        return {n: getattr(inner.data, n) for n in ("qpos", "qvel", "ctrl")} | {"command": command}

    def _over_worlds(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from rlpipe.physics.mjx import in_chunks, largest_batch

        if jax.default_backend() != "cpu":
            return jax.vmap(function)(*arguments)
        size = min(CHUNK, largest_batch(self.env.mj_model))
        return in_chunks(jax.vmap(function), size)(*arguments)


def _groups(obs: Any) -> Observations:
    """The critic sees what the actor does, where the environment has nothing more for it."""
    named = obs if isinstance(obs, dict) else {"state": obs}
    groups = {GROUPS.get(str(name), str(name)): value for name, value in named.items()}
    return {"critic": groups["actor"], **groups}
