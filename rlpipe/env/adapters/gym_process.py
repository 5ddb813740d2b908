"""The process that holds Gymnasium's vector environment for gym_task.py. It works in NumPy."""

from typing import Any, NamedTuple

import numpy as np

from rlpipe.errors import UserError

_envs: Any = None  # this process's vector environment


class Found(NamedTuple):
    """The sizes of an environment, with its observations and actions flattened."""

    observations: int
    actions: int
    episode_steps: int
    control_dt: float  # s; 1 if the environment does not say


def open_envs(count: int, name: str, kwargs: dict[str, Any], mode: str, limit: int) -> Found:
    """Make the environments. `limit` is the time limit, in steps, for one that has none."""
    import gymnasium as gym

    global _envs
    try:
        with gym.make(name, **kwargs) as one:
            space, own = one.action_space, one.spec and one.spec.max_episode_steps
            control_dt = float(getattr(one.unwrapped, "dt", 1))
    except (gym.error.Error, ImportError, TypeError) as error:
        raise UserError(f"Gymnasium cannot make task.env={name}: {error}") from None
    if not (isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        raise UserError(
            f"task.env={name} has the actions {space}, and rlpipe needs continuous ones: a Box of "
            "floats. Choose another environment, or register it with a wrapper that has them."
        )
    _envs = gym.make_vec(
        name,
        count,
        vectorization_mode=mode,
        vector_kwargs={"autoreset_mode": gym.vector.AutoresetMode.DISABLED},
        wrappers=[gym.wrappers.FlattenObservation],
        **{"max_episode_steps": own or limit} | kwargs,
    )
    observations = gym.spaces.flatdim(_envs.single_observation_space)
    return Found(observations, gym.spaces.flatdim(space), own or limit, control_dt)


def reset(seeds: np.ndarray) -> np.ndarray:
    """Reset every environment with its seed. Returns the observations."""
    return np.asarray(_envs.reset(seed=seeds.tolist())[0], np.float32)


def reset_where(chosen: np.ndarray) -> np.ndarray:
    """Reset some environments. Returns the observations of all."""
    return np.asarray(_envs.reset(options={"reset_mask": chosen})[0], np.float32)


def step(action: np.ndarray) -> tuple[np.ndarray, ...]:
    """Step, and reset where episodes end. Returns the first five fields of an `EnvState`."""
    final_obs, reward, terminated, truncated, _ = _envs.step(_within_bounds(action))
    obs = final_obs = np.array(final_obs, np.float32)
    if (done := terminated | truncated).any():
        obs = reset_where(done)
    return obs, final_obs, reward.astype(np.float32), terminated, truncated & ~terminated


def _within_bounds(action: np.ndarray) -> np.ndarray:
    """Map -1 and 1 to the bounds of the action space. An unbounded action is left as it is."""
    space = _envs.action_space
    action, bounded = (
        np.nan_to_num(action).reshape(space.shape),
        np.isfinite(space.high - space.low),
    )
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    return np.clip(low + (action + 1) / 2 * (high - low), space.low, space.high).astype(space.dtype)
