"""The compiled environment that `rlpipe.make_env` returns, for scripts and notebooks."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.protocol import EnvState
from rlpipe.env.training_env import TrainingEnv
from rlpipe.physics.compiling import options_for


def _compiled(function: Callable[..., EnvState], engine: str) -> Callable[..., EnvState]:
    """Compile a function, with the engine's options unless it is called inside a `jax.jit`."""
    outermost, nested = jax.jit(function, compiler_options=options_for(engine)), jax.jit(function)

    def call(*arguments: Any) -> EnvState:
        is_traced = isinstance(jnp.zeros(()) + 0, jax.core.Tracer) or any(
            isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)
        )
        return (nested if is_traced else outermost)(*arguments)

    return call


class CompiledEnv:
    """An `Env` that computes in float32, whatever the script has told JAX.

    `reset` and `step` are compiled, and can also be called inside `jax.jit` and `jax.lax.scan`.
    """

    def __init__(self, env: TrainingEnv, engine: str, renderer: Callable[..., Any]) -> None:
        self._renderer = renderer
        self.unwrapped, self.spec = env.unwrapped, env.spec
        self.num_envs, self.action_size = env.num_envs, env.action_size
        self.obs_sizes = env.spec.obs_sizes
        self.episode_steps, self.control_dt = env.episode_steps, env.control_dt
        self._with_command = jax.jit(env.with_command, static_argnums=1)
        self._reset, self._step = (_compiled(f, engine) for f in (env.reset, env.step))

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode in every world. `key` is any JAX random key."""
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            return self._reset(key)

    def step(self, state: EnvState, action: Any) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""
        action, wanted = jnp.asarray(action, jnp.float32), (self.num_envs, self.action_size)
        if action.shape != wanted:
            raise ValueError(f"The action must have the shape {wanted}, not {action.shape}.")
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            return self._step(state, action)

    def with_command(self, state: EnvState, name: str, value: Any) -> EnvState:
        """Hold the command `name` at `value`, through resets too, and update the observations.

        `value` is (n,) for all worlds, or (num_envs, n). With None, or where it is NaN, the task
        takes over again at its next draw.
        """
        value = jnp.asarray(np.nan if value is None else value, jnp.float32)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            return self._with_command(state, name, value)

    def render(self, states: EnvState | Sequence[EnvState], world: int = 0) -> Any:
        """One world of a state as a PIL image, or of a list of consecutive states as a `Video`."""
        with jax.enable_x64(False):
            return self._renderer(states, world)
