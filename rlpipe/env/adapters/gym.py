"""An environment as a Gymnasium vector environment, of NumPy arrays."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlpipe.env.protocol import Env, EnvState
from rlpipe.errors import UserError

MODES = (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)


class GymEnv(VectorEnv):
    """A `VectorEnv` of one observation group.

    With `SAME_STEP`, a world that ends is reset at once, and `infos["final_obs"]` holds its last
    observation. With `NEXT_STEP`, its next step ignores the action and begins the new episode.
    """

    def __init__(
        self, env: Env, group: str, size: int, action_clip: float, seed: int, autoreset_mode: Any
    ) -> None:
        modes = {key: mode for mode in MODES for key in (mode, mode.value)}
        if autoreset_mode not in modes:
            raise UserError(f"autoreset_mode must be one of {[mode.value for mode in MODES]}.")
        self.env, self.group, self.num_envs, self.first_seed = env, group, env.num_envs, seed
        self.metadata = {"autoreset_mode": modes[autoreset_mode], "render_modes": []}
        box = gymnasium.spaces.Box
        self.single_observation_space = box(-np.inf, np.inf, (size,), np.float32)
        self.single_action_space = box(-action_clip, action_clip, (env.action_size,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._state: EnvState | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in every world. The first time, `seed` defaults to the config's."""
        if options:
            raise ValueError(f"This environment takes no options, and was given {list(options)}.")
        super().reset(seed=self.first_seed if seed is None and self._state is None else seed)
        self._state = self.env.reset(
            jnp.asarray(self.np_random.integers(2**32, size=2, dtype=np.uint32))
        )
        return np.array(self._state.obs[self.group]), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step all worlds. Returns observations, rewards, terminations, truncations and infos."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        before = self._state
        self._state = self.env.step(before, jnp.asarray(actions, np.float32))
        if waits := self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            self._state = _held_back(before, self._state)
        seen = jax.device_get(self._state.replace(worlds=None, shared=None, info=None))
        shown = seen.obs[self.group]
        infos: dict[str, Any] = {}
        for name, values in seen.metrics.items():
            infos |= {
                name: np.array(values),
                f"_{name}": ~np.array(before.done if waits else seen.done),
            }
        if waits:
            shown = np.where(seen.done[:, None], seen.final_obs[self.group], shown)
        elif seen.done.any():
            final_obs = np.full(self.num_envs, None, object)
            for world in np.flatnonzero(seen.done):
                final_obs[world] = np.array(seen.final_obs[self.group][world])
            last = {key: ~value if key[0] == "_" else value for key, value in infos.items()}
            infos |= {"final_obs": final_obs, "_final_obs": seen.done}
            infos |= {"final_info": last, "_final_info": seen.done}
        arrays = shown, seen.reward, seen.terminated, seen.truncated
        obs, reward, terminated, truncated = map(np.array, arrays)
        return obs, reward, terminated, truncated, infos


@jax.jit
def _held_back(before: EnvState, after: EnvState) -> EnvState:
    """Undo a step in the worlds that had just been reset, which also earn nothing in it."""
    ended = before.done

    def held(old: jax.Array, new: jax.Array) -> jax.Array:
        rows = ended.reshape(len(old), -1)[:, 0] if len(old) < len(ended) else ended  # two agents
        return jax.vmap(jax.lax.select)(rows, old, new)

    obs, worlds = jax.tree.map(held, (before.obs, before.worlds), (after.obs, after.worlds))
    flags = {name: getattr(after, name) & ~ended for name in ("terminated", "truncated")}
    return after.replace(obs=obs, worlds=worlds, reward=jnp.where(ended, 0, after.reward), **flags)
