"""An environment of one's own, with no MuJoCo in it: steer a puck to the origin."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from rlpipe.env.protocol import EnvState


@dataclass(frozen=True)
class PointMass:
    """The action is an acceleration in the plane, in m/s^2. All arrays are (num_envs, ...)."""

    num_envs: int
    arena: float  # m; the episode ends beyond it
    action_size = 2
    control_dt = 0.1  # s
    episode_steps = 50

    def reset(self, key: jax.Array) -> EnvState:
        worlds = jax.vmap(self._fresh)(jax.random.split(key, self.num_envs))
        zeros, never = jnp.zeros(self.num_envs), jnp.zeros(self.num_envs, bool)
        obs = observe(worlds)
        return EnvState(obs, obs, zeros, never, never, {"distance": zeros}, worlds)

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        return jax.vmap(self._step)(state.worlds, jnp.clip(action, -1, 1))

    def _fresh(self, key: jax.Array) -> dict[str, jax.Array]:
        key, draw = jax.random.split(key)
        pos = jax.random.uniform(draw, (2,), minval=-1, maxval=1)
        return {"pos": pos, "vel": jnp.zeros(2), "clock": jnp.array(0), "key": key}

    def _step(self, world: dict[str, jax.Array], action: jax.Array) -> EnvState:
        vel = world["vel"] + self.control_dt * action
        pos, clock = world["pos"] + self.control_dt * vel, world["clock"] + 1
        moved = world | {"pos": pos, "vel": vel, "clock": clock}
        distance = jnp.linalg.norm(pos)
        terminated, truncated = distance > self.arena, clock >= self.episode_steps
        after = jax.lax.cond(terminated | truncated, self._fresh, lambda _: moved, world["key"])
        return EnvState(
            obs=observe(after),
            final_obs=observe(moved),
            reward=self.control_dt * jnp.exp(-2 * distance),
            terminated=terminated,
            truncated=truncated,
            metrics={"distance": distance},
            worlds=after,
        )


def observe(world: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {"actor": jnp.concatenate([world["pos"], world["vel"]], axis=-1)}
