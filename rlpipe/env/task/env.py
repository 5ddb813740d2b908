"""A task of terms on an engine, as an environment of many worlds."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.config.schema import Guards
from rlpipe.config.sections.schedules import Schedule, values_at
from rlpipe.env import curricula, keys
from rlpipe.env.faults import Fault
from rlpipe.env.protocol import EnvState, Info, Metrics, Names, Snapshot, Spec
from rlpipe.env.state import State
from rlpipe.env.symmetry.mirror import mirror_map
from rlpipe.env.task import checks, commands, filming
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.world import World
from rlpipe.env.terms import Overrides
from rlpipe.env.training_env import Arrays, Picture, TrainingEnv
from rlpipe.errors import UserError
from rlpipe.physics.interface import Caster, Engine
from rlpipe.scene.scene import Scene


class Worlds(struct.PyTreeNode):
    """What each world carries from step to step."""

    state: State
    fault: Any = None  # of its latest observation; the next step reports it and resets
    extra: Any = None  # a wrapper's
    moved: Any = None  # while `recording`: the latest step's snapshot, from before any reset


class Shared(struct.PyTreeNode):
    """The state that all worlds have in common."""

    levels: dict[str, jax.Array]  # of the curricula
    commands: dict[str, Any]
    # Config values by key: the scheduled ones, and those of a robustness sweep.
    pinned: dict[str, jax.Array] = field(default_factory=dict)
    extra: Any = None  # a wrapper's
    clock: Any = None  # of the cameras, in control steps


class TaskEnv(TrainingEnv):
    """A task's terms on a physics engine, with one row for each agent of each world.

    In `training`, clocks are staggered, and curricula and terrain start easy. Otherwise curricula
    are at their end, and worlds are spread over all levels. `over_worlds` turns a function of one
    world into one of many; debugging swaps it. The `schedules` start at `first_step`.
    """

    scene: Scene
    task: BoundTask

    def __init__(
        self,
        task: BoundTask,
        engine: Engine,
        guards: Guards,
        worlds: int,
        training: bool,
        over_worlds: Callable[..., Any] = jax.vmap,
        schedules: Mapping[str, Schedule] | None = None,
        first_step: int = 0,
        casters: Mapping[str, Caster] | None = None,
    ) -> None:
        self.schedules, self.first_step, self.casters = schedules or {}, first_step, casters or {}
        self.task, self.scene, self.engine, self.guards = task, task.scene, engine, guards
        self.worlds, self.training, self.over_worlds = worlds, training, over_worlds
        self.agents = len(task.scene.robots)
        self.num_envs = worlds * self.agents
        mirror = functools.partial(mirror_map, task)
        self.spec = Spec(task.inputs, task.action_names, mirror, task.images)
        final = [n for n, term in task.metrics.items() if hasattr(term.function, "at_episode_end")]
        rewards, metrics = list(task.rewards), list(task.metrics)
        self.names = Names(task.quantities, rewards, task.causes, metrics, final)
        self.episode_steps, self.control_dt = task.episode_steps, task.config.control_dt
        self.needs_recording = bool(commands.with_method(task.commands, "recorded"))
        self.shared_parts = {"levels": "curricula's levels", "commands": "commands' shared states"}

    def reset(self, key: jax.Array, pinned: Overrides | None = None) -> EnvState:
        """Start an episode in every world. `pinned` replaces config values, by their keys."""
        levels = {name: jnp.float32(not self.training) for name in self.task.curricula}
        pinned = values_at(self.schedules, jnp.float32(self.first_step)) | dict(pinned or {})
        shared = Shared(levels, commands.initial_shared(self.task.commands), pinned)
        # Two agents always play whole bouts, so that a win rate counts no shortened ones.
        stagger = self.training and self.agents == 1
        level = 0 if self.training else self.scene.terrain.levels  # past the top means any
        start = functools.partial(self.world(shared).start, stagger=stagger, level=level)
        worlds = Worlds(self.over_worlds(start)(keys.states(keys.to_state(key), self.worlds)))
        worlds = self._with_snapshot(
            worlds, worlds.state, jnp.zeros((self.worlds, self.scene.model.nu))
        )
        rows, never = jnp.zeros(self.num_envs), jnp.zeros(self.num_envs, bool)
        metrics = dict.fromkeys(self.names.metrics, rows)
        state = EnvState({}, {}, rows, never, never, metrics, worlds, shared)
        state = self.observe(self._filmed(state))
        return state.replace(final_obs=state.obs, info=Info.blank(self.num_envs, self.names))

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        world, action = self.world(state.shared), self._by_world(action)
        moved, ctrl = self.simulate(world, state.worlds.state, action)
        after, result = self.over_worlds(world.finish_step)(moved, action, state.worlds.fault)
        endings = result.terminated[:, 0], result.truncated[:, 0]
        common = commands.update_shared(
            self.task.commands, state.shared.commands, moved, endings, world.overrides
        )
        worlds = self._with_snapshot(state.worlds.replace(state=after), moved, ctrl)
        shared = state.shared.replace(commands=common)
        state = self.observe(
            self._filmed(self._as_rows(result).replace(worlds=worlds, shared=shared))
        )
        # An episode that goes on may have a new command, and its value is that of the new one.
        ended = (state.done | jnp.repeat(state.worlds.fault.found, self.agents))[:, None]
        final_obs = {g: jnp.where(ended, state.final_obs[g], obs) for g, obs in state.obs.items()}
        return state.replace(final_obs=final_obs)

    def observe(self, state: EnvState) -> EnvState:
        after, obs, fault = self.over_worlds(self.world(state.shared).observe)(state.worlds.state)
        worlds = state.worlds.replace(state=after, fault=fault)
        return state.replace(obs=self._as_rows(obs), worlds=worlds)

    def _filmed(self, state: EnvState) -> EnvState:
        """Advance the cameras and their clock, which starts with a frame."""
        if not self.scene.cameras:
            return state
        cycle = math.lcm(*(camera.period for camera in self.scene.cameras.values()))
        clock = jnp.int32(0) if state.shared.clock is None else (state.shared.clock + 1) % cycle
        filmed = filming.film(state.worlds.state, clock, self.casters, self.over_worlds)
        worlds, shared = state.worlds.replace(state=filmed), state.shared.replace(clock=clock)
        return state.replace(worlds=worlds, shared=shared)

    def world(self, shared: Shared) -> World:
        """The functions of one world, under the current curricula."""
        ramped = curricula.overrides_at(self.task.config, shared.levels)
        return World(self.task, self.guards, {**ramped, **shared.pinned, **shared.commands})

    def simulate(self, world: World, state: State, action: jax.Array) -> tuple[State, jax.Array]:
        """Act and step the physics. Returns all worlds and their ctrl.

        `action` is [world, agent, element].
        """
        state, ctrl, fields = self.over_worlds(world.act)(state, action)
        if inner := self.task.inner:

            def inner_step(state: State, tick: jax.Array) -> tuple[State, jax.Array]:
                state, ctrl = self.over_worlds(lambda own: inner.act(own, tick))(state)
                return state.replace(physics=self.engine(state.physics, ctrl, fields)), ctrl

            state, ctrls = jax.lax.scan(inner_step, state, jnp.arange(inner.steps))
            ctrl = ctrls[-1]
        else:
            state = state.replace(physics=self.engine(state.physics, ctrl, fields))
        return state.replace(step=state.step + 1, age=state.age + 1), ctrl

    def with_command(self, state: EnvState, name: str, value: Any) -> EnvState:
        if name not in (known := state.worlds.state.commands):
            return super().with_command(state, name, value)
        value, shape = (
            jnp.asarray(np.nan if value is None else value, jnp.float32),
            known[name].shape,
        )
        if value.shape not in (shape, shape[1:], ()) and (*value.shape, 1) != shape:
            raise UserError(
                f"The command '{name}' has the shape {shape[1:]} or {shape}, not {value.shape}."
            )
        value = jnp.broadcast_to(
            value.reshape(shape) if value.size == math.prod(shape) else value, shape
        )

        def held(own: State, value: jax.Array) -> Any:
            return self.world(state.shared).observe(commands.hold(own, name, value), again=True)

        after, obs, fault = self.over_worlds(held)(state.worlds.state, value)
        worlds = state.worlds.replace(state=after, fault=fault)
        return state.replace(obs=self._as_rows(obs), worlds=worlds)

    def picture(self, state: EnvState) -> Picture:
        first = jax.tree.map(lambda leaf: leaf[0], state.worlds.state)
        overrides = self.world(state.shared).overrides
        markers = {name: term(overrides, first) for name, term in self.task.markers.items()}
        cameras = self.scene.cameras.items()
        images = {name: filming.closeness(first.depth(name), it.config) for name, it in cameras}
        mocap = jnp.hstack([first.field("mocap_pos"), first.field("mocap_quat")])
        return Picture(first.qpos, markers, images, mocap)

    def sample_commands(self, state: EnvState, keys: jax.Array) -> Arrays:
        return jax.vmap(lambda key: self.world(state.shared).start(key, False, 0).commands)(keys)

    def after_rollout(
        self, state: EnvState, info: Info, policy: Any, steps: jax.Array, metrics: Metrics
    ) -> tuple[EnvState, Metrics]:
        progress, old = curricula.Progress(steps, metrics), state.shared.levels
        levels = {
            name: jnp.clip(jnp.float32(term({}, old[name], progress)), 0, 1)
            for name, term in self.task.curricula.items()
        }
        logged = {f"curriculum/{name}": level for name, level in old.items()}
        logged |= _terrain_levels(state.worlds.state)
        pinned = state.shared.pinned | values_at(self.schedules, steps)
        shared = state.shared.replace(levels=levels, pinned=pinned)
        return state.replace(shared=shared), metrics | logged

    def trace(self, state: EnvState) -> dict[str, jax.Array]:
        return {"qpos": state.worlds.state.qpos, "qvel": state.worlds.state.qvel}

    def snapshots(self, before: EnvState, after: EnvState) -> tuple[Snapshot, Snapshot]:
        ended = after.worlds.moved
        return self._snapshot(before.worlds.state, ended["ctrl"]), ended

    def _with_snapshot(self, worlds: Worlds, moved: State, ctrl: jax.Array) -> Worlds:
        return worlds.replace(moved=self._snapshot(moved, ctrl)) if self.recording else worlds

    def _snapshot(self, worlds: State, ctrl: jax.Array) -> Snapshot:
        def own(state: State) -> Snapshot:
            row = commands.recorded(self.task.commands, state)
            return row | {"command": state.command if state.commands else jnp.zeros(0)}

        return {"qpos": worlds.qpos, "qvel": worlds.qvel, "ctrl": ctrl, **jax.vmap(own)(worlds)}

    def element_names(self, quantity: str) -> Sequence[str]:
        model = self.scene.model
        spans = {"physics.qpos": (model.jnt_qposadr, model.nq)}
        spans["physics.qvel"] = model.jnt_dofadr, model.nv
        if quantity not in spans:
            return [*super().element_names(quantity)] * self.agents
        starts, count = spans[quantity]
        joints = np.searchsorted(starts, np.arange(count), side="right") - 1
        return [model.joint(joint).name for joint in joints]

    def fault_advice(self, quantity: str) -> str:
        if not quantity.startswith("physics."):
            return ""
        ms, substeps = 1e3 * self.scene.model.opt.timestep, 2 * self.scene.substeps
        return f"The time step of {ms:.3g} ms may be too long: try robot.substeps={substeps}."

    def fault_sources(
        self, state: EnvState, action: jax.Array, quantity: str, row: int, jit: Callable[..., Any]
    ) -> list[Callable[[], jax.Array]]:
        world, action = self.world(state.shared), self._by_world(action)

        def own(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[row // self.agents], tree)

        start, seen = own((state.worlds.state, state.worlds.fault))
        if isinstance(seen, Fault) and seen.found:  # bad before the policy acted
            return [
                lambda: self.task.sense(start.replace(), world.overrides)[quantity],
                lambda: self.task.sense(world.restart(start), world.overrides)[quantity],
            ]
        if quantity.startswith("physics."):  # either an event put it there, or the engine did

            def engine_inputs() -> jax.Array:
                acted, ctrl, fields = world.act(start, own(action))
                inputs = (acted.qpos, acted.qvel, ctrl, *fields.values())
                return jnp.concatenate([value.ravel() for value in inputs])

            return [engine_inputs]
        moved = own(jit(functools.partial(self.simulate, world))(state.worlds.state, action)[0])
        return [lambda: world.evaluate_terms(moved)[1][quantity]]

    def term_values(
        self, before: EnvState, action: jax.Array, after: EnvState
    ) -> tuple[Arrays, Arrays]:
        world = self.world(before.shared)
        moved, _ = self.simulate(world, before.worlds.state, self._by_world(action))
        found = jax.vmap(lambda state: world.evaluate_terms(state)[1])(moved)
        terms = {k: v for k, v in found.items() if not k.startswith(("physics.", "task.commands."))}
        return terms, jax.vmap(checks.depths)(moved)

    def index_errors(self, state: EnvState) -> dict[str, Any]:
        first = jax.tree.map(lambda leaf: leaf[0], state.worlds.state)
        return checks.index_errors(self.task, first, self.world(state.shared).overrides)

    def _by_world(self, action: jax.Array) -> jax.Array:
        return jnp.asarray(action, jnp.float32).reshape(self.worlds, self.agents, self.action_size)

    def _as_rows(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(self.num_envs, *leaf.shape[2:]), tree)


def _terrain_levels(worlds: State) -> Metrics:
    """The mean level of the worlds on each kind of tile."""
    kinds, levels = worlds.persistent.kind, worlds.persistent.level
    return {
        f"terrain/{tile.name}": jnp.mean(levels, where=kinds == kind)
        for kind, tile in enumerate(worlds.scene.terrain.tiles)
    }
