"""An environment as a Gymnasium vector environment, of NumPy arrays."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlpipe.env.protocol import Env, EnvState


class GymEnv(VectorEnv):
    """A `VectorEnv` of one observation group. Worlds that end are reset in the same step.

    `infos["final_obs"]` then holds their last observations, and `infos["_final_obs"]` says which.
    """

    def __init__(self, env: Env, group: str, size: int, action_clip: float, seed: int) -> None:
        self.env, self.group, self.num_envs, self.first_seed = env, group, env.num_envs, seed
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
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
        self._state = self.env.step(self._state, jnp.asarray(actions, np.float32))
        seen = jax.device_get(self._state.replace(worlds=None, shared=None, info=None))
        infos: dict[str, Any] = {}
        for name, values in seen.metrics.items():
            infos |= {name: np.array(values), f"_{name}": ~seen.done}
        if seen.done.any():
            final_obs = np.full(self.num_envs, None, object)
            for world in np.flatnonzero(seen.done):
                final_obs[world] = np.array(seen.final_obs[self.group][world])
            last = {key: ~value if key[0] == "_" else value for key, value in infos.items()}
            infos |= {"final_obs": final_obs, "_final_obs": seen.done}
            infos |= {"final_info": last, "_final_info": seen.done}
        arrays = seen.obs[self.group], seen.reward, seen.terminated, seen.truncated
        obs, reward, terminated, truncated = map(np.array, arrays)
        return obs, reward, terminated, truncated, infos
