"""MJX: MuJoCo written in JAX."""

import contextlib
import io
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.config.schema import PhysicsConfig
from rlpipe.errors import UserError
from rlpipe.physics.fields import INPUTS, primed
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics, unsupported

with contextlib.redirect_stdout(io.StringIO()):  # it prints a line when Warp is not installed
    from mujoco import mjx

CHUNK = 32  # worlds that a CPU steps together
# From this much work on, jaxlib hands a batch of Cholesky factorisations to XLA's thread pool and
# blocks one of the pool's threads to wait for it. As many of those as there are cores deadlock.
MAX_CHOLESKY_FLOPS = 190_000


def make(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, devices: Sequence[Any]
) -> Engine:
    """The engine, for the given local JAX devices."""

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        """Only `Physics` is carried, not mjx.Data: resets stay cheap, and XLA drops the rest."""
        shared, blank = _as_constants(primed(model, fields), devices[0])

        def one_world(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
            inputs = {name: value for name, value in fields.items() if name in INPUTS}
            inputs |= {name: getattr(physics, name) for name in CARRIED}
            data = _consistent_step(
                _with_fields(shared, fields), blank.replace(ctrl=ctrl, **inputs)
            )
            return physics.replace(**{name: getattr(data, name) for name in RESULTS})

        physics = physics.replace(overflow=jnp.zeros_like(physics.overflow))
        return jax.lax.fori_loop(
            0, substeps, lambda _, physics: jax.vmap(one_world)(physics, ctrl, fields), physics
        )

    if devices[0].platform != "cpu":
        return step
    return _in_chunks(step, int(np.clip(3 * MAX_CHOLESKY_FLOPS // model.nv**3, 1, CHUNK)))


def _as_constants(model: mujoco.MjModel, device: Any) -> tuple[Any, Any]:
    """MJX's model and blank data, tied to no device. By default it would take that of rank 0."""
    with unsupported("mjx"), jax.ensure_compile_time_eval(), jax.default_device(device):
        made = mjx.put_model(model, device, "jax"), mjx.make_data(model, device, "jax")
        return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), made)


def _consistent_step(model: Any, data: Any) -> Any:
    """`mjx.step`, made safe for a solver that is cut short.

    These integrators start from the constraint force. Before convergence that force can be far
    off while the acceleration is already close, so it is derived from the acceleration here.
    """
    integrators = {
        mjx.IntegratorType.EULER: mjx.euler,
        mjx.IntegratorType.IMPLICITFAST: mjx.implicit,
    }
    if model.opt.integrator not in integrators:
        return mjx.step(model, data)
    data = mjx.forward(model, data)
    force = mjx.mul_m(model, data, data.qacc) - data.qfrc_smooth
    return integrators[model.opt.integrator](model, data.replace(qfrc_constraint=force))


def _in_chunks(engine: Engine, size: int) -> Engine:
    """A few worlds stay in the processor's cache, and wait only for the slowest among them."""

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        worlds = len(ctrl)
        chunks = math.ceil(worlds / size)
        rows = np.resize(np.arange(worlds), (chunks, math.ceil(worlds / chunks)))
        inputs = jax.tree.map(lambda leaf: leaf[rows], (physics, ctrl, fields))
        results = jax.lax.map(lambda chunk: engine(*chunk), inputs)
        return jax.tree.map(lambda leaf: leaf.reshape(rows.size, *leaf.shape[2:])[:worlds], results)

    return step


def _with_fields(model: Any, fields: Fields) -> Any:
    for name, value in fields.items():
        owner = model.opt if name.startswith("opt.") else model
        current = getattr(owner, name.removeprefix("opt."), None)
        if isinstance(current, jax.Array):
            model = model.tree_replace({name: value.reshape(current.shape)})
        elif name not in (*INPUTS, "geom_rbound", "geom_aabb"):  # it has no use for these bounds
            raise UserError(f"MJX cannot vary '{name}' between worlds. Use physics=native.")
    return model
