"""MJX, in its two implementations: pure JAX, and NVIDIA Warp."""

import contextlib
import io
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.config.schema import PhysicsConfig
from rlpipe.errors import UserError
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics
from rlpipe.robots.support import warp_buffers

with contextlib.redirect_stdout(io.StringIO()):  # it prints a line when Warp is not installed
    from mujoco import mjx

CHUNK = 32  # worlds that a CPU steps together
# From this much work on, jaxlib hands a batch of Cholesky factorisations to XLA's thread pool and
# blocks one of the pool's threads to wait for it. As many of those as there are cores deadlock.
MAX_CHOLESKY_FLOPS = 190_000


def mjx_engine(model: mujoco.MjModel, substeps: int) -> Engine:
    with _unsupported("mjx"):
        device_model = mjx.put_model(model, impl="jax")
        blank = mjx.make_data(model, impl="jax")

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        return _advance(device_model, substep, blank, substeps, physics, ctrl, fields)

    def substep(model: Any, data: Any) -> tuple[Any, float]:
        return _consistent_step(model, data), 0.0

    if jax.default_backend() != "cpu":
        return step
    return _in_chunks(step, int(np.clip(3 * MAX_CHOLESKY_FLOPS // model.nv**3, 1, CHUNK)))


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


def warp_engine(model: mujoco.MjModel, substeps: int, config: PhysicsConfig) -> Engine:
    import warp
    from mujoco.mjx.third_party.mujoco_warp import OverflowType
    from mujoco.mjx.warp import types

    warp.config.log_level = warp.LOG_WARNING
    # Staging gives the CUDA graph fixed addresses, so it is captured once and not whenever XLA
    # moves a buffer. The inputs, per-world fields among them, are copied in at every call.
    on_gpu = jax.default_backend() == "gpu"
    mode = types.GraphMode.WARP_STAGED if on_gpu else types.GraphMode.NONE
    with _unsupported("warp"):
        device_model = mjx.put_model(model, impl="warp", graph_mode=mode)
    # Overflow is counted and reported once; Warp would print a line per world and step.
    device_model = device_model.tree_replace({"opt._impl.warn_overflow": 0})
    # These bit masks overflow JAX's int32 for sensor types from 31 on. A float holds one exactly,
    # and Warp turns that back into an integer by itself.
    for mask in ("sensor_plain_types", "sensor_maybe_plain_types"):
        exact = float(getattr(device_model._impl, mask))
        device_model = device_model.tree_replace({f"_impl.{mask}": exact})
    harmless = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.BADQACC
    contacts, constraints = warp_buffers(model, config)

    def substep(model: Any, data: Any) -> tuple[Any, jax.Array]:
        data = mjx.step(model, data)
        return data, (data._impl.overflow & ~int(harmless)) != 0

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        with jax.ensure_compile_time_eval():
            blank = mjx.make_data(
                model, impl="warp", naconmax=contacts * len(ctrl), njmax=constraints
            )
        return _advance(device_model, substep, blank, substeps, physics, ctrl, fields)

    return step


def _advance(
    model: Any,
    substep: Callable[[Any, Any], tuple[Any, Any]],  # gives the data, and whether it overflowed
    blank: Any,
    substeps: int,
    physics: Physics,
    ctrl: jax.Array,
    fields: Fields,
) -> Physics:
    """Only `Physics` is carried, not mjx.Data: resets stay cheap, and XLA drops what is unused."""

    def one_world(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        data = blank.replace(ctrl=ctrl, **{name: getattr(physics, name) for name in CARRIED})
        data, overflowed = substep(_with_fields(model, fields), data)
        return Physics(
            **{name: getattr(data, name) for name in RESULTS},
            overflow=jnp.maximum(physics.overflow, overflowed),
        )

    physics = physics.replace(overflow=jnp.zeros_like(physics.overflow))
    return jax.lax.fori_loop(
        0, substeps, lambda _, physics: jax.vmap(one_world)(physics, ctrl, fields), physics
    )


def _with_fields(model: Any, fields: Fields) -> Any:
    for name, value in fields.items():
        owner = model.opt if name.startswith("opt.") else model
        current = getattr(owner, name.removeprefix("opt."), None)
        if isinstance(current, jax.Array):
            model = model.tree_replace({name: value.reshape(current.shape)})
        elif name not in ("geom_rbound", "geom_aabb"):  # MJX-JAX has no use for these bounds
            raise UserError(f"MJX cannot vary '{name}' between worlds. Use physics=native.")
    return model


@contextlib.contextmanager
def _unsupported(engine: str) -> Any:
    try:
        yield
    except NotImplementedError as error:
        raise UserError(
            f"physics={engine} cannot simulate this model: {error}. Remove that from the model "
            "or from robot.sensors, or use physics=native."
        ) from None
