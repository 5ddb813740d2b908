"""Terms and networks as a user would write them, faults included."""

import os
import time
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.protocol import EnvState
from rlpipe.learn.networks import Gru


def stay_tall(state, height: float):
    return -jnp.square(state.qpos[2] - height)


def constant(state, value=0.0):
    return value


def clock(state):
    return state.step


def random_number(state, key):
    return jax.random.uniform(key, (1,))


def count_steps(state, key):
    return state.remember("steps", state.recall("steps") + 1)


def counted(state):
    return state.recall("steps")


def beyond(state, distance):
    return jnp.abs(state.qpos[0]) > distance


def after(state, steps):
    return state.step >= steps


def mark(state, key, share):
    """Singles out some worlds for good, by a field that nothing else reads."""
    return state.with_field("geom_friction", (jax.random.uniform(key) < share) * 7.0)


def _marked(state):
    return (state.field("geom_friction")[0, 0] == 7) & (state.age == 5)


def nan_root(state):
    harmless = jnp.where(state.age < 0, jnp.log(-1.0 - state.age), 0.0)
    return harmless + jnp.sqrt(1.0 - 2 * _marked(state))  # the culprit


def huge(state):
    return 1e30 * _marked(state)


def always_nan(state):
    return jnp.log(-1.0 - state.age)


def wrong_shape(state):
    return state.qpos


def raises(state):
    return state.no_such_thing


def stops_here(state):
    angle = state.qpos[1]
    breakpoint()
    return angle


def _on_host(state, action, marker):
    """Does `action` once the file `marker` appears."""

    def host(step):
        if Path(marker).exists():
            action(Path(marker))
        return np.zeros(step.shape, np.float32)

    shape = jax.ShapeDtypeStruct((), jnp.float32)
    return jax.pure_callback(host, shape, state.step, vmap_method="expand_dims")


def _block(marker):
    time.sleep(1e6)


def blocks(state, marker):
    return _on_host(state, _block, marker)


def dawdles(state, marker):
    return _on_host(state, lambda _: time.sleep(0.5), marker)


def _hoard(marker):
    hoard = []
    while len(hoard) < 40:
        hoard.append(np.ones(10**7))


def hoards(state, marker):
    return _on_host(state, _hoard, marker)


def _segfault(marker):
    import ctypes

    os.remove(marker)
    ctypes.string_at(0)


def segfaults(state, marker):
    return _on_host(state, _segfault, marker)


def needs_terabytes(state):
    table = jnp.sin(state.qpos[0] * jnp.arange(2**20))
    return jnp.sort((table[:, None] * table[None, : 2**16]), axis=1)[:, 7].sum()


class Normed(nn.Module):
    action_size: int
    layers: tuple

    @nn.compact
    def __call__(self, carry, obs):
        hidden = nn.gelu(nn.LayerNorm()(nn.Dense(self.layers[0])(obs)))
        return carry, nn.Dense(self.action_size)(nn.relu(hidden) + nn.elu(hidden))


class FlaxGru(nn.Module):
    action_size: int
    layers: tuple
    carry_size: int = 8

    @nn.compact
    def __call__(self, carry, obs):
        carry, hidden = nn.GRUCell(self.carry_size)(carry, obs)
        return carry, nn.Dense(self.action_size)(hidden)


class SteepRoot(nn.Module):
    """Its output is fine, but the slope of a square root at zero is not."""

    action_size: int
    layers: tuple

    @nn.compact
    def __call__(self, carry, obs):
        offset = self.param("offset", nn.initializers.zeros, (self.action_size,))
        return carry, nn.Dense(self.action_size)(obs) + jnp.sqrt(offset * offset)  # steep


class Forgetful(Gru):
    """The classic bug: when learning, the carry runs on across the ends of episodes."""

    def unroll(self, carry, obs, done):
        return Gru.unroll(self, carry, obs, jnp.zeros_like(done))


def remembers_infinity(state, key):
    return state.remember("closest", jnp.inf)


def lift(state, key, height):
    return state.with_physics(qpos=state.qpos.at[2].add(height))


def shove(state, key, body, force):
    return state.with_force(body, force)


def drag(state, key, body):
    return state.with_mocap(body, state.body(body).pos + jnp.array([0.1, 0, 0]))


def short_qvel(state, key):
    return state.with_physics(qvel=state.qvel[:1])


def nothing(state):
    return jnp.zeros(0)


def out_of_range(state):
    return state.qpos[99]


class Countdown:
    """Counts down from the number of episodes that all worlds have ended, and starts there."""

    def __init__(self, pace):
        self.pace = pace

    def init_shared(self):
        return 0

    def update_shared(self, shared, memory, terminated, truncated):
        return shared + truncated.sum()

    def reset(self, state, key, shared):
        return {"left": 1.0 * shared}

    def update(self, state, memory, key):
        return {"left": memory["left"] - self.pace}

    def value(self, state, memory):
        return memory["left"]

    def place(self, state, memory):
        return state.with_physics(qpos=state.qpos.at[0].set(memory["left"] / 100))


class WideCritic(nn.Module):
    layers: tuple
    width: int

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(1)(nn.tanh(nn.Dense(self.width, name="wide")(obs)))[:, 0]


def pull_towards(batch, target):
    return jnp.square(batch.mean - target).sum(axis=-1)


class Counter:
    """An environment whose observation and reward count the steps of an episode, up to three."""

    action_size = 1

    def __init__(self, num_envs, nan_at=None, fault=None):
        self.num_envs, self.nan_at, self.fault = num_envs, nan_at, fault

    def reset(self, key):
        return self._state(jnp.zeros(self.num_envs))

    def step(self, state, action):
        after = self._state(state.obs["actor"][:, 0] + 1)
        return after.replace(worlds=jnp.zeros((self.num_envs, 2))) if self.fault else after

    def _state(self, count):
        ended, broken = count == 3, (count == (self.nan_at or -1)) & (jnp.arange(len(count)) == 0)
        obs = {"actor": (count * ~ended)[:, None]}
        return EnvState(
            obs=obs["actor"] if self.fault == "flat_obs" else obs,
            final_obs={"actor": count[:, None]},
            reward=jnp.where(broken, jnp.nan, count),
            terminated=jnp.zeros_like(ended),
            truncated=ended,
            worlds=jnp.zeros(()) if self.fault == "no_axis" else count,
        )


def sink(state, key):
    return state.with_physics(qpos=state.qpos.at[2].add(-0.2))


def forwards(state, key, vx, vy, yaw):
    return jnp.array([vx[1], 0, 0])
