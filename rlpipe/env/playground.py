"""MuJoCo Playground's environments, with a random reset for each episode, and truncation.

Playground's own wrappers restart every episode from the same stored state, and keep what the last
one left in `info`. Rewards are on Playground's own scale.
"""

import contextlib
import copy
import functools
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
from rlpipe.physics.interface import Fields

GROUPS = {"state": "actor", "privileged_state": "critic"}
COHORTS = 32  # worlds time out in this many groups, and one group's worth is reset at a time
CHUNK = 512  # worlds that a CPU steps together


def make(
    num_envs: int,
    name: str,
    overrides: Mapping[str, Any],
    training: bool = False,
    randomize: bool = False,
) -> "PlaygroundEnv":
    """Load a Playground environment by name. `overrides` change its own config, key by key.

    With `randomize`, each world gets its own model, if Playground has a domain randomiser for it.
    """
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            from mujoco_playground import registry
            from mujoco_playground._src import mjx_env
    except ImportError as error:
        raise UserError(f"{error}. Install the extra `playground`.") from None
    if name not in registry.ALL_ENVS:
        raise UserError(f"task.env={name}: no such environment. {suggest(name, registry.ALL_ENVS)}")
    if "MENAGERIE_ROOT" in os.environ:  # otherwise Playground clones Menagerie for its robots
        mjx_env.MENAGERIE_PATH = type(mjx_env.MENAGERIE_PATH)(Path(os.environ["MENAGERIE_ROOT"]))
    config = registry.get_default_config(name)
    # Warp's data has arrays without a world axis, so single worlds could not be reset or saved.
    env = registry.load(name, config, {"impl": "jax", **flatten(dict(overrides))})
    with contextlib.redirect_stdout(io.StringIO()):  # Playground prints a line if it has none
        randomizer = registry.get_domain_randomizer(name) if randomize else None
    timing = config.episode_length, config.action_repeat
    return PlaygroundEnv(env, num_envs, *timing, training, randomizer)


class PlaygroundEnv:
    """An `Env` of many worlds of one Playground environment.

    In training, the first episodes are cut at random, to stagger the time-outs. As in Playground, a
    world keeps the model that `randomizer` gave it for all its episodes.
    """

    def __init__(
        self,
        env: Any,
        num_envs: int,
        episode_length: int,
        repeat: int,
        training: bool,
        randomizer: Callable[..., Any] | None = None,
    ) -> None:
        self.env, self.num_envs, self.repeat, self.stagger = env, num_envs, repeat, training
        self._draw_fields = jax.jit(functools.partial(_random_fields, env, randomizer))
        self.action_size, self.control_dt = env.action_size, env.dt * repeat
        self.episode_steps = episode_length // repeat

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode in every world."""
        keys = jax.random.key_data(jax.random.split(key, (self.num_envs, 2)))
        fields = self._draw_fields(jax.random.split(jax.random.fold_in(key, 1), self.num_envs))
        inner = self._over_worlds("reset", fields, keys[:, 0])
        cohort = self.stagger * jax.random.randint(key, (self.num_envs,), 0, COHORTS)
        clock = cohort * self.episode_steps // COHORTS
        obs, never = _groups(inner.obs), jnp.zeros(self.num_envs, bool)
        worlds = {"state": inner, "clock": clock, "key": keys[:, 1], "fields": fields}
        return EnvState(obs, obs, inner.reward, never, never, dict(inner.metrics), worlds)

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""
        inner, reward = state.worlds["state"], jnp.zeros(self.num_envs)
        terminated, clock = jnp.zeros(self.num_envs, bool), state.worlds["clock"] + 1
        fields = state.worlds["fields"]
        for _ in range(self.repeat):
            inner = self._over_worlds("step", fields, inner, action)
            reward, terminated = reward + inner.reward * ~terminated, terminated | (inner.done > 0)
        done = terminated | (clock >= self.episode_steps)
        keys = jax.vmap(jax.random.split)(state.worlds["key"])

        after = self._restarted(inner, done, fields, keys[:, 0])
        worlds = {"state": after, "clock": clock * ~done, "key": keys[:, 1], "fields": fields}
        endings, metrics = (terminated, done & ~terminated), dict(inner.metrics)
        return EnvState(_groups(after.obs), _groups(inner.obs), reward, *endings, metrics, worlds)

    def _restarted(self, inner: Any, done: jax.Array, fields: Fields, keys: jax.Array) -> Any:
        """Reset the worlds that are done, a few at a time: one reset may simulate 200 steps."""
        count = -(-self.num_envs // COHORTS)

        def reset_some(carried: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            state, waiting = carried
            (rows,) = jnp.nonzero(waiting, size=count, fill_value=self.num_envs)  # out of bounds
            fresh = self._over_worlds("reset", *jax.tree.map(lambda a: a[rows], (fields, keys)))
            state = jax.tree.map(lambda a, b: a.at[rows].set(b.astype(a.dtype)), state, fresh)
            return state, waiting.at[rows].set(False)

        return jax.lax.while_loop(lambda carried: carried[1].any(), reset_some, (inner, done))[0]

    def snapshot(self, state: EnvState) -> Snapshot:
        """The arrays that `eval.record` saves of each step."""
        inner = state.worlds["state"]
        command = inner.info.get("command", jnp.zeros((self.num_envs, 0)))
        return {n: getattr(inner.data, n) for n in ("qpos", "qvel", "ctrl")} | {"command": command}

    def _over_worlds(self, method: str, fields: Fields, *arguments: Any) -> Any:
        """Call a method of the environment in each world, with that world's model fields."""
        from rlpipe.physics.mjx import in_chunks, largest_batch

        def in_world(own: Fields, *given: Any) -> Any:
            env = copy.copy(self.env) if own else self.env
            if own:
                env._mjx_model = env.mjx_model.replace(**own)
            return getattr(env, method)(*given)

        if jax.default_backend() != "cpu":
            return jax.vmap(in_world)(fields, *arguments)
        size = min(CHUNK, largest_batch(self.env.mj_model))
        return in_chunks(jax.vmap(in_world), size)(fields, *arguments)


def _random_fields(env: Any, randomizer: Callable[..., Any] | None, keys: jax.Array) -> Fields:
    """The fields of the model that the randomiser varies, with one row for each key."""
    if randomizer is None:
        return {}
    with jax.ensure_compile_time_eval():  # some randomisers build an environment of their own
        model, axes = randomizer(env.mjx_model, jax.random.key_data(keys))
    varied = [path[0].name for path, _ in jax.tree.leaves_with_path(axes)]
    return {name: getattr(model, name) for name in varied}


def _groups(obs: Any) -> Observations:
    """Name the observation groups. Without privileged ones, the critic gets the actor's."""
    named = obs if isinstance(obs, dict) else {"state": obs}
    groups = {GROUPS.get(str(name), str(name)): value for name, value in named.items()}
    return {"critic": groups["actor"], **groups}
