"""C MuJoCo on a pool of threads, called from inside the compiled rollout."""

import contextlib
import copy
import threading

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from rlpipe.physics.interface import CARRIED, RESULTS, Fields, Physics

FULL = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]


class NativeEngine:
    """Every call overwrites the batch's whole state, so the engine remembers nothing."""

    def __init__(self, model: mujoco.MjModel, substeps: int, threads: int) -> None:
        self.model, self.substeps, self.threads = model, substeps, threads
        # The guards report a diverged world. MuJoCo would print it and write MUJOCO_LOG.TXT.
        log = mujoco.MjLogConfig.get()
        log.logto_console = log.logto_file = False
        log.set()
        self.batches: dict[tuple[int, tuple[str, ...]], Batch] = {}
        self.lock = threading.Lock()  # several CPU devices call at once

    def __call__(self, physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        # Each array that crosses the callback has a fixed cost, so they travel as one.
        inputs = {name: getattr(physics, name) for name in CARRIED} | {"ctrl": ctrl}
        widths = {name: value.shape[1] for name, value in inputs.items()}
        ends = np.cumsum([getattr(physics, name).shape[1] for name in RESULTS])
        shape = jax.ShapeDtypeStruct((len(ctrl), int(ends[-1]) + 1), jnp.float32)

        def callback(packed: jax.Array, fields: Fields) -> np.ndarray:
            with self.lock, np.errstate(all="ignore"):
                return self._step(np.asarray(packed), widths, fields)

        packed = jax.pure_callback(callback, shape, jnp.hstack(list(inputs.values())), fields)
        *results, overflow = jnp.split(packed, ends, axis=1)
        return Physics(**dict(zip(RESULTS, results, strict=True)), overflow=overflow[:, 0])

    def _step(self, packed: np.ndarray, widths: dict[str, int], fields: Fields) -> np.ndarray:
        """Runs on the host, where calling JAX would deadlock."""
        batch = self._batch(len(packed), tuple(fields))
        for name, value in fields.items():
            batch.expand(name)[...] = np.asarray(value)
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
        return results

    def _batch(self, worlds: int, fields: tuple[str, ...]) -> Batch:
        if (worlds, fields) not in self.batches:
            batch = Batch(_without_shortcuts(self.model, fields), worlds, self.threads)
            for name in RESULTS:  # an output is filled only by calls that come after its binding
                batch.bind(name)
            self.batches[worlds, fields] = batch
        return self.batches[worlds, fields]


def _without_shortcuts(model: mujoco.MjModel, fields: tuple[str, ...]) -> mujoco.MjModel:
    """Turn off what would hide a diverged world or ignore a per-world field."""
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    if {"body_ipos", "body_iquat", "geom_pos", "geom_quat", "geom_size", "site_pos"} & set(fields):
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    return model
