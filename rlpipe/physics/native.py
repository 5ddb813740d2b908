"""C MuJoCo on a pool of threads, called from inside the compiled rollout."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch, SimulationError

from rlpipe.config.schema import PhysicsConfig
from rlpipe.config.sizing import usable_cores
from rlpipe.physics.fields import INPUTS, primed
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics

FULL = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BADQ{part}")) for part in ("POS", "VEL", "ACC")]
# With any of these, the frames and bounds that the compiler has cached no longer hold.
PLACEMENT = re.compile(r"(body|geom|site)_(i?pos|i?quat)|geom_(size|margin|gap)")
# For a model this small, weighing the warm start costs more than it saves: 8% for a quadruped.
SMALL, CONVERGES = 24, 20  # degrees of freedom; Newton iterations that make the start irrelevant


def make(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, devices: Sequence[Any]
) -> Engine:
    """The engine, for the given local JAX devices, which share the cores."""
    threads = max(1, (config.threads or len(usable_cores())) // len(devices))
    return NativeEngine(model, substeps, threads, devices[0].platform)


class NativeEngine:
    """Every call overwrites the batch's whole state, so the engine remembers nothing."""

    def __init__(self, model: mujoco.MjModel, substeps: int, threads: int, platform: str) -> None:
        self.model, self.substeps, self.threads, self.platform = model, substeps, threads, platform
        # The guards report a diverged world. MuJoCo would print it and write MUJOCO_LOG.TXT.
        log = mujoco.MjLogConfig.get()
        log.logto_console = log.logto_file = False
        log.set()
        # By size and fields. Several devices call at once, and each takes a batch for itself.
        self.idle: dict[tuple[int, tuple[str, ...]], list[Batch]] = defaultdict(list)

    def __call__(self, physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        # Each array that crosses the callback has a fixed cost, so they travel as one.
        inputs = {name: getattr(physics, name) for name in CARRIED} | {"ctrl": ctrl}
        widths = {name: value.shape[1] for name, value in inputs.items()}
        ends = np.cumsum([getattr(physics, name).shape[1] for name in RESULTS])
        shape = jax.ShapeDtypeStruct((len(ctrl), int(ends[-1]) + 1), jnp.float32)

        def step(packed: Any, fields: dict[str, Any]) -> np.ndarray:
            idle = self.idle[shape.shape[0], tuple(fields)]
            try:
                batch = idle.pop()
            except IndexError:
                batch = self._new_batch(shape.shape[0], tuple(fields))
            with np.errstate(all="ignore"):
                results = self._step(batch, np.asarray(packed), widths, fields)
            idle.append(batch)
            return results

        packed = _on_host(self.platform, step, shape, jnp.hstack(list(inputs.values())), fields)
        *results, overflow = jnp.split(packed, ends, axis=1)
        return Physics(**dict(zip(RESULTS, results, strict=True)), overflow=overflow[:, 0])

    def _step(
        self, batch: Batch, packed: np.ndarray, widths: dict[str, int], fields: dict[str, Any]
    ) -> np.ndarray:
        """Runs on the host, where calling JAX would deadlock."""
        for name, value in fields.items():
            (batch.bind if name in INPUTS else batch.expand)(name)[...] = np.asarray(value)
        columns = np.split(packed, np.cumsum(list(widths.values()))[:-1], axis=1)
        for name, column in zip(widths, columns, strict=True):
            batch.bind(name)[...] = column
        batch.bind("time")[...] = 0
        batch.warning[...] = 0
        with contextlib.suppress(SimulationError):
            batch.step(nstep=self.substeps)
        full = batch.warning[:, FULL, 1].any(axis=1, keepdims=True)
        results = np.hstack([*(batch.bind(name) for name in RESULTS), full], dtype=np.float32)
        results[batch.status != 0, :-1] = np.nan  # MuJoCo gave up on these: let the guard see it
        for warning, start in zip(DIVERGED, (0, self.model.nq, self.model.nq), strict=True):
            worlds = np.flatnonzero(batch.warning[:, warning, 1])  # and these it has reset
            results[worlds, start + batch.warning[worlds, warning, 0]] = np.nan
        return results

    def _new_batch(self, worlds: int, fields: tuple[str, ...]) -> Batch:
        batch = Batch(_without_waste(_without_shortcuts(self.model, fields)), worlds, self.threads)
        for name in RESULTS:  # an output is filled only by calls that come after its binding
            batch.bind(name)
        return batch


def _on_host(
    platform: str, function: Callable[..., np.ndarray], shape: Any, *arguments: Any
) -> jax.Array:
    """On a CPU, the function gets XLA's own buffers.

    `pure_callback` would copy large ones on XLA's thread pool, and wait for ever once every
    thread of that pool is inside a callback.
    """
    if platform != "cpu":
        return jax.pure_callback(function, shape, *arguments)

    def fill(_: object, result: Any, *buffers: Any) -> None:
        np.asarray(result)[...] = function(*buffers)

    return buffer_callback(fill, shape)(*arguments)


def _without_shortcuts(model: mujoco.MjModel, fields: tuple[str, ...]) -> mujoco.MjModel:
    """Turn off what would ignore a per-world field, and let a diverged world do no harm."""
    model = primed(model, fields)
    # Without its reset, MuJoCo would take NaN into the broad phase, which recurses without end.
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    if any(map(PLACEMENT.match, fields)):
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    if {"geom_margin", "geom_gap"} & set(fields):
        model.body_margin[:] = np.inf
    return model


def _without_waste(model: mujoco.MjModel) -> mujoco.MjModel:
    """Turn off the work that does not pay for this model."""
    if model.ntree == 1:  # it has no separate islands
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    newton = model.opt.solver == int(mujoco.mjtSolver.mjSOL_NEWTON)
    if newton and model.opt.iterations >= CONVERGES and model.nv <= SMALL:
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
    return model
