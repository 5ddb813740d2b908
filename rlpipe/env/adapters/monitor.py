"""The adapter that makes a user's `Env` a `TrainingEnv`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh, PartitionSpec

from rlpipe.config.schema import Guards
from rlpipe.config.sections.task import Task
from rlpipe.env import keys
from rlpipe.env.faults import Fault, first_fault, zeroed
from rlpipe.env.protocol import (
    TIME_OUT,
    Env,
    EnvState,
    Info,
    Input,
    Names,
    Snapshot,
    Spec,
)
from rlpipe.env.terms import Overrides, blaming, no_breakpoints
from rlpipe.env.training_env import Arrays, TrainingEnv
from rlpipe.errors import UserError
from rlpipe.trees import named

KEY = "task.make"
REWARD = "task.rewards.total"
FIELDS = ("obs", "final_obs", "reward", "terminated", "truncated")


class Monitored(struct.PyTreeNode):
    """What `Monitor` carries from step to step. The first axis is the world."""

    inner: Any  # the environment's own state
    key: jax.Array
    fault: Any  # of the latest observation; the next step reports it and resets
    episode_return: jax.Array
    episode_length: jax.Array


class Monitor(TrainingEnv):
    """Counts the episodes of any `Env`, and finds and resets the worlds with bad values.

    With a `mesh`, `env` holds one device's share of the worlds, and runs on each device.
    """

    def __init__(self, env: Env, task: Task, guards: Guards, mesh: Mesh | None) -> None:
        self.env, self.guards, self.action_clip = env, guards, task.action_clip
        for name in ("num_envs", "action_size", "reset", "step"):
            if not hasattr(env, name):
                raise UserError(f"{KEY} gave a {type(env).__name__}, which has no {name}.")
        self.mesh = mesh if mesh and mesh.size > 1 else None
        self.has_outside_state = getattr(env, "has_outside_state", False)
        if self.mesh and self.has_outside_state:
            raise UserError(
                f"{KEY}: this environment runs on the host, and cannot be split among "
                f"{self.mesh.size} devices. Use one node and device=cpu."
            )
        self.num_envs = env.num_envs * (self.mesh.size if self.mesh else 1)
        self.episode_steps = getattr(env, "episode_steps", task.steps(task.episode_s))
        self.control_dt = getattr(env, "control_dt", task.control_dt)
        with no_breakpoints():
            self.shapes = jax.eval_shape(self._fresh, jax.ShapeDtypeStruct((2,), jnp.uint32))
        self._require_protocol(self.shapes)
        groups = {name: [Input(name, obs.shape[1], 1)] for name, obs in self.shapes.obs.items()}
        self.spec = Spec(groups, [f"action_{index}" for index in range(env.action_size)])
        quantities = ["policy.action", *(f"task.observations.{name}" for name in groups), REWARD]
        metrics = list(getattr(self.shapes, "metrics", {}))
        self.names = Names(quantities, [], ["terminated", TIME_OUT], metrics)

    def reset(self, key: jax.Array, pinned: Overrides | None = None) -> EnvState:
        assert not pinned, "it has no terms whose values could be replaced"
        return self._on_each_device(self._reset)(keys.states(keys.to_state(key), self.num_envs))

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        return self._on_each_device(self._step)(state.worlds, action)

    def snapshots(self, before: EnvState, after: EnvState) -> tuple[Snapshot, Snapshot]:
        """The state in which an episode ends is lost to the reset, so the one before stands in."""
        if not hasattr(self.env, "snapshot"):
            return super().snapshots(before, after)
        first, second = (self.env.snapshot(state.worlds.inner) for state in (before, after))
        ended = after.done[:, None]
        second = {name: jnp.where(ended, first[name], value) for name, value in second.items()}
        return first | {"ctrl": second["ctrl"]}, second

    def term_values(
        self, before: EnvState, action: jax.Array, after: EnvState
    ) -> tuple[Arrays, Arrays]:
        return _named(after.final_obs) | {REWARD: after.reward}, {}

    def fault_sources(
        self, state: EnvState, action: jax.Array, quantity: str, row: int, jit: Callable[..., Any]
    ) -> list[Callable[[], jax.Array]]:
        def value(inner: Any, observations: str) -> jax.Array:
            if quantity == REWARD:
                return inner.reward[row]
            return getattr(inner, observations)[quantity.rpartition(".")[2]][row]

        return [
            lambda: value(self._advance(state.worlds.inner, action), "final_obs"),
            lambda: value(self._fresh(state.worlds.key[0]), "obs"),
        ]

    def _on_each_device(self, function: Callable[..., EnvState]) -> Callable[..., EnvState]:
        if self.mesh is None:
            return function
        worlds = PartitionSpec(self.mesh.axis_names)
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=worlds, out_specs=worlds, check_vma=False
        )

    def _reset(self, states: jax.Array) -> EnvState:
        inner, zeros = self._fresh(states[0]), jnp.zeros(len(states))
        worlds = Monitored(inner, states, None, zeros, zeros.astype(jnp.int32))
        never, metrics = zeros.astype(bool), dict.fromkeys(self.names.metrics, zeros)
        info = Info.blank(len(states), self.names)
        state = self._observe(EnvState({}, {}, zeros, never, never, metrics, worlds, info=info))
        return state.replace(final_obs=state.obs)

    def _step(self, worlds: Monitored, action: jax.Array) -> EnvState:
        inner = self._advance(worlds.inner, action)
        checked = {"policy.action": action, **_named(inner.final_obs), REWARD: inner.reward}
        fault = worlds.fault.or_else(self._faults(checked))
        metrics = {name: inner.metrics[name] for name in self.names.metrics}
        results = jax.tree.map(jnp.float32, (inner.final_obs, inner.reward, metrics))
        terminated = inner.terminated.astype(bool)
        causes = jnp.stack([terminated, inner.truncated.astype(bool) & ~terminated], axis=-1)
        (final_obs, reward, metrics), causes = jax.vmap(zeroed)(fault, (results, causes))
        returns, lengths = worlds.episode_return + reward, worlds.episode_length + 1
        rewards = jnp.zeros((len(reward), 0))
        info = Info(fault, jnp.zeros_like(reward), returns, lengths, rewards, causes)
        states = jax.vmap(lambda state: keys.split(state, 1)[0])(worlds.key)

        def with_faulty_reset() -> Any:
            def choose(fresh: jax.Array, old: jax.Array) -> jax.Array:
                return jnp.where(fault.found.reshape(-1, *[1] * (old.ndim - 1)), fresh, old)

            if hasattr(self.env, "reset_where"):
                return self.env.reset_where(inner, fault.found)
            return jax.tree.map(choose, self._fresh(states[0]), inner)

        inner = jax.lax.cond(fault.found.any(), with_faulty_reset, lambda: inner)
        going = ~(causes.any(axis=-1) | fault.found)
        worlds = Monitored(inner, states, None, returns * going, lengths * going)
        endings = causes[:, 0], causes[:, 1] | fault.found
        return self._observe(EnvState({}, final_obs, reward, *endings, metrics, worlds, info=info))

    def _observe(self, state: EnvState) -> EnvState:
        obs = jax.tree.map(jnp.float32, dict(state.worlds.inner.obs))
        fault = self._faults(_named(obs))
        return state.replace(
            obs=jax.vmap(zeroed)(fault, obs), worlds=state.worlds.replace(fault=fault)
        )

    def _faults(self, values: dict[str, jax.Array]) -> Fault:
        def of_world(*own: jax.Array) -> Fault:  # vmap would sort a mapping
            floats = {name: jnp.float32(value) for name, value in zip(values, own, strict=True)}
            return first_fault(floats, self.names.quantities, self.guards)

        return jax.vmap(of_world)(*values.values())

    def _fresh(self, state: jax.Array) -> Any:
        with blaming(f"{KEY}: reset"):
            fresh = self.env.reset(jax.random.wrap_key_data(state, impl="threefry2x32"))
        return jax.tree.map(lambda leaf: _typed(leaf, jnp.result_type(leaf)), fresh)

    def _advance(self, inner: Any, action: jax.Array) -> Any:
        with blaming(f"{KEY}: step"):
            after = self.env.step(inner, jnp.clip(action, -self.action_clip, self.action_clip))
        old, new = ({n: jnp.shape(a) for n, a in named(state).items()} for state in (inner, after))
        if changed := [name for name in old | new if old.get(name) != new.get(name)]:
            raise UserError(
                f"{KEY}: step must return the arrays that reset does, in the same shapes, but "
                f"{changed[0]} is {old.get(changed[0], 'absent')} after reset and "
                f"{new.get(changed[0], 'absent')} after step."
            )
        return jax.tree.map(lambda new, old: _typed(new, old.dtype), after, inner)

    def _require_protocol(self, state: Any) -> None:
        if missing := [name for name in FIELDS if not hasattr(state, name)]:
            raise UserError(f"{KEY}: its state has no {missing[0]}. Return an EnvState.")
        for path, leaf in jax.tree.leaves_with_path(state):
            if leaf.shape[:1] != (self.env.num_envs,):
                raise UserError(
                    f"{KEY}: state{jax.tree_util.keystr(path)} has the shape {leaf.shape}. The "
                    f"first axis of every array must be the {self.env.num_envs} worlds."
                )
        flat = [state.reward, state.terminated, state.truncated]
        flat += getattr(state, "metrics", {}).values()
        groups = list(state.obs.values()) if isinstance(state.obs, dict) else []
        if not groups or any(obs.ndim != 2 or not obs.size for obs in groups):
            raise UserError(f"{KEY}: obs must be a dict of named groups, each (num_envs, n).")
        if any(value.ndim != 1 for value in flat):
            raise UserError(f"{KEY}: reward, the endings and each metric must be (num_envs,).")


def _named(obs: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {f"task.observations.{group}": values for group, values in obs.items()}


def _typed(leaf: Any, dtype: Any) -> jax.Array:
    """Cast to `dtype`, dropping JAX's weak type."""
    return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.asarray(leaf, dtype)
