"""The native engine: C MuJoCo on a pool of threads, called from inside the compiled rollout."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from rlpipe.config.schema import PhysicsConfig
from rlpipe.physics.fields import INPUTS, primed
from rlpipe.physics.host_call import HostFunction
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics
from rlpipe.system.mujoco_log import silence_mujoco
from rlpipe.system.resources import usable_cores

FULL = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BADQ{part}")) for part in ("POS", "VEL", "ACC")]
# With any of these, the frames and bounds that the compiler has cached no longer hold.
PLACEMENT = re.compile(r"(body|geom|site)_(i?pos|i?quat)|geom_(size|margin|gap)")
NO_MIDPHASE = int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
MANY_GEOMS = 8  # of the world body; with fewer, `BoundingTrees` cost more than they save
# For a model this small, evaluating the warm start costs more than it saves: 8% for a quadruped.
SMALL_DOFS, MANY_ITERATIONS = 24, 20  # with so many Newton iterations, the start is irrelevant


def make(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, devices: Sequence[Any]
) -> Engine:
    """Make the native engine for the given local JAX devices, which share the cores."""
    return NativeEngine(model, substeps, thread_count(config, devices), devices[0].platform)


def thread_count(config: PhysicsConfig, devices: Sequence[Any]) -> int:
    """The number of threads for each device."""
    return max(1, (config.threads or len(usable_cores())) // len(devices))


class HostCalls:
    """Calls `function(field names, result, *arrays, *fields)` from traced code, on any platform.

    The model and the `settings` must together decide what the function computes.
    """

    def __init__(
        self, model: mujoco.MjModel, settings: object, function: Callable[..., Any], platform: str
    ) -> None:
        self.model, self.settings = model, settings
        self.function, self.platform = function, platform
        self.functions: dict[tuple[str, ...], HostFunction] = {}  # by the fields that vary

    def __call__(self, shape: tuple[int, ...], arrays: Sequence[Any], fields: Fields) -> jax.Array:
        names = tuple(fields)
        inputs = (jnp.asarray(value, jnp.float32) for value in (*arrays, *fields.values()))
        if self.platform != "cpu":
            return jax.pure_callback(
                lambda *inputs: self.function(names, np.empty(shape, np.float32), *inputs),
                jax.ShapeDtypeStruct(shape, jnp.float32),
                *inputs,
            )
        if names not in self.functions:
            saved = np.zeros(mujoco.mj_sizeModel(self.model), np.uint8)
            mujoco.mj_saveModel(self.model, None, saved)
            identity = saved.tobytes() + repr((self.settings, names)).encode()
            self.functions[names] = HostFunction(identity, functools.partial(self.function, names))
        return self.functions[names](shape, *inputs)


class NativeEngine:
    """An `Engine` that steps C MuJoCo on the host. It keeps no state between calls."""

    def __init__(self, model: mujoco.MjModel, substeps: int, threads: int, platform: str) -> None:
        self.model, self.substeps, self.threads = model, substeps, threads
        silence_mujoco()  # the guards report a diverged world
        self.calls = HostCalls(model, (substeps, threads), self._step, platform)
        # Free batches, by size and fields. Several devices call at once, and each takes its own.
        self.idle: dict[tuple[int, tuple[str, ...]], list[Worlds]] = defaultdict(list)

    def __call__(self, physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        # Each array that crosses to the host has a fixed cost, so the state travels as one.
        state = jnp.hstack([*(getattr(physics, name) for name in CARRIED), ctrl], dtype=jnp.float32)
        ends = np.cumsum([getattr(physics, name).shape[1] for name in RESULTS])
        packed = self.calls((len(ctrl), int(ends[-1]) + 1), [state], fields)
        *results, overflow = jnp.split(packed, ends, axis=1)
        return Physics(**dict(zip(RESULTS, results, strict=True)), overflow=overflow[:, 0])

    def _step(self, fields: tuple[str, ...], result: np.ndarray, *inputs: Any) -> np.ndarray:
        idle = self.idle[len(result), fields]
        try:
            worlds = idle.pop()
        except IndexError:
            worlds = Worlds(self.model, len(result), self.threads, fields)
        with np.errstate(all="ignore"):
            worlds.step(self.substeps, result, *map(np.asarray, inputs))
        idle.append(worlds)
        return result


class Worlds:
    """A `mujoco.batch.Batch`, with views of the arrays that a step writes and reads."""

    def __init__(
        self, model: mujoco.MjModel, count: int, threads: int, fields: tuple[str, ...]
    ) -> None:
        model = _without_costly_features(_without_stale_caches(model, fields))
        self.batch = batch = Batch(model, count, threads)
        moved = "body_ipos" in fields and not model.opt.disableflags & NO_MIDPHASE
        self.bounds = BoundingTrees(model, batch) if moved else None
        self.fields = [(batch.bind if name in INPUTS else batch.expand)(name) for name in fields]
        self.inputs, self.results = (_columns(batch, n) for n in ((*CARRIED, "ctrl"), RESULTS))
        self.time, self.nq = batch.bind("time"), model.nq

    def step(self, substeps: int, result: np.ndarray, state: np.ndarray, *fields: Any) -> None:
        """Step from `state`, the columns of CARRIED and ctrl. Writes RESULTS and the overflow."""
        batch = self.batch
        for view, value in zip(self.fields, fields, strict=True):
            view[...] = value
        if self.bounds:
            self.bounds.follow_centres_of_mass()
        for view, columns in self.inputs:
            view[...] = state[:, columns]
        self.time[...] = batch.warning[...] = 0
        with contextlib.suppress(SimulationError):
            batch.step(nstep=substeps)
        for view, columns in self.results:
            result[:, columns] = view
        result[:, -1] = 0
        if batch.warning.any() or batch.status.any():
            self._mark_faults(result)

    def _mark_faults(self, result: np.ndarray) -> None:
        """Write MuJoCo's warnings into `result`: the overflow flag, and NaN for a divergence."""
        warning = self.batch.warning
        result[:, -1] = warning[:, FULL, 1].any(axis=1)
        result[self.batch.status != 0, :-1] = np.nan  # MuJoCo gave up on these worlds
        for kind, start in zip(DIVERGED, (0, self.nq, self.nq), strict=True):
            worlds = np.flatnonzero(warning[:, kind, 1])  # and these it has reset
            result[worlds, start + warning[worlds, kind, 0]] = np.nan


class BoundingTrees:
    """Each world's bounding boxes for the mid-phase, which lie in their bodies' inertial frames."""

    def __init__(self, model: mujoco.MjModel, batch: Batch) -> None:
        self.boxes, self.centres = batch.expand("bvh_aabb"), batch.expand("body_ipos")
        self.bodies = np.repeat(np.arange(1, model.nbody), model.body_bvhnum[1:])
        spans = zip(model.body_bvhadr[1:], model.body_bvhnum[1:], strict=True)
        self.nodes = np.concatenate([start + np.arange(count) for start, count in spans])
        self.turns = np.zeros((len(self.nodes), 3, 3))
        for turn, quat in zip(self.turns, model.body_iquat[self.bodies], strict=True):
            mujoco.mju_quat2Mat(turn.ravel(), quat)
        self.compiled = model.bvh_aabb[self.nodes, :3] + self._local(model.body_ipos[None])
        self.seen = self.centres.copy()

    def follow_centres_of_mass(self) -> None:
        """Keep the boxes around their geoms, in the worlds whose `body_ipos` has changed."""
        worlds = np.flatnonzero((self.centres != self.seen).any(axis=(1, 2)))
        self.seen[worlds] = centres = self.centres[worlds]
        self.boxes[worlds[:, None], self.nodes, :3] = self.compiled - self._local(centres)

    def _local(self, centres: np.ndarray) -> np.ndarray:
        return np.einsum("wni,nij->wnj", centres[:, self.bodies], self.turns)


def _columns(batch: Batch, names: Sequence[str]) -> list[tuple[np.ndarray, slice]]:
    """The batch's array of each name, and its columns when all of them are concatenated."""
    views = [batch.bind(name) for name in names]
    ends = np.cumsum([view.shape[1] for view in views]).tolist()
    return [(view, slice(end - view.shape[1], end)) for view, end in zip(views, ends, strict=True)]


def _without_stale_caches(model: mujoco.MjModel, fields: tuple[str, ...]) -> mujoco.MjModel:
    """A copy without the caches that would ignore these per-world fields, and with auto-reset."""
    model = primed(model, fields)
    # Without its reset, MuJoCo would take NaN into the broad phase, which recurses without end.
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    if placing := [name for name in fields if PLACEMENT.match(name)]:
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        if placing != ["body_ipos"] or model.body_geomnum[0] < MANY_GEOMS:
            model.opt.disableflags |= NO_MIDPHASE
    if {"geom_margin", "geom_gap"} & set(fields):
        model.body_margin[:] = np.inf
    return model


def _without_costly_features(model: mujoco.MjModel) -> mujoco.MjModel:
    """Disable islands and warm starts where they cost this model more than they save."""
    if model.ntree == 1:  # it has no separate islands
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    newton = model.opt.solver == int(mujoco.mjtSolver.mjSOL_NEWTON)
    if newton and model.opt.iterations >= MANY_ITERATIONS and model.nv <= SMALL_DOFS:
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
    return model
