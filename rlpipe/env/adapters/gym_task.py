"""Gymnasium's environments as an `Env`, which the compiled rollout calls on the host.

They run in a process of their own, since one that computes with JAX would deadlock in a callback.
"""

import functools
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from joblib.externals.loky import ProcessPoolExecutor

from rlpipe.env.adapters import gym_process
from rlpipe.env.protocol import EnvState
from rlpipe.errors import UserError
from rlpipe.system.heartbeat import die_with_parent


def make(
    num_envs: int,
    name: str,
    kwargs: Mapping[str, Any],
    vectorization: str = "sync",
    max_episode_steps: int = 1000,
) -> "GymnasiumEnv":
    """Make `num_envs` of the environment with the id `name`, which may be MODULE:ID."""
    if not find_spec("gymnasium"):
        raise UserError("task=gymnasium needs the extra `gymnasium`. Install it.")
    if vectorization not in ("sync", "async"):
        raise UserError(f"task.make.vectorization={vectorization}: choose sync or async.")
    return GymnasiumEnv(num_envs, name, dict(kwargs), vectorization, max_episode_steps)


class GymnasiumEnv:
    """An `Env` whose state lies outside JAX, so each `step` must follow the one before."""

    has_outside_state = True

    def __init__(self, num_envs: int, *arguments: Any) -> None:
        self.process = ProcessPoolExecutor(1, initializer=die_with_parent)
        found = self._call(gym_process.open_envs, num_envs, *arguments)
        self.num_envs, self.action_size, self.obs_size = num_envs, found.actions, found.observations
        self.episode_steps, self.control_dt = found.episode_steps, found.control_dt

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode in every world."""
        seeds, never = jax.random.bits(key, (self.num_envs,)), jnp.zeros(self.num_envs, bool)
        obs = {"actor": self._from_jax(gym_process.reset, self._obs_shape, seeds)}
        return EnvState(obs, obs, jnp.zeros(self.num_envs), never, never)

    def reset_where(self, state: EnvState, chosen: jax.Array) -> EnvState:
        """Start an episode in the `chosen` worlds, and leave the others as they are."""
        obs = self._from_jax(gym_process.reset_where, self._obs_shape, chosen)
        return state.replace(obs={"actor": obs})

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""
        shapes = self._obs_shape, self._obs_shape, state.reward, state.terminated, state.truncated
        obs, final_obs, *results = self._from_jax(gym_process.step, shapes, action)
        return EnvState({"actor": obs}, {"actor": final_obs}, *results)

    @property
    def _obs_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.num_envs, self.obs_size), np.float32)

    def _from_jax(self, function: Any, like: Any, argument: jax.Array) -> Any:
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), like)
        on_host = functools.partial(self._call, function)
        return io_callback(lambda array: on_host(np.asarray(array)), shapes, argument, ordered=True)

    def _call(self, function: Any, *arguments: Any) -> Any:
        return self.process.submit(function, *arguments).result()
