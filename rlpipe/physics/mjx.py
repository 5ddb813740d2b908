"""The MJX engine: MuJoCo written in JAX."""

import contextlib
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.config.schema import PhysicsConfig
from rlpipe.errors import UserError
from rlpipe.physics.collisions import for_mjx, simplified_geoms
from rlpipe.physics.fields import INPUTS, NEGLIGIBLE, primed
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics, unsupported
from rlpipe.physics.traits import MJX_IGNORES
from rlpipe.scene.contacts import contact_sensors

with contextlib.redirect_stdout(io.StringIO()):  # it prints a line when Warp is not installed
    from mujoco import mjx
    from mujoco.mjx._src.support import contact_force_dim

CHUNK = 32  # worlds that a CPU steps together
# From this much work on, jaxlib hands a batch of Cholesky factorisations to XLA's thread pool and
# blocks one of the pool's threads to wait for it. As many of those as there are cores deadlock.
MAX_CHOLESKY_FLOPS = 190_000


def make(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, devices: Sequence[Any]
) -> Engine:
    """Make the MJX engine for the given local JAX devices."""
    simplified, model = np.isin(np.arange(model.ngeom), simplified_geoms(model)), for_mjx(model)

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        # Only `Physics` is carried, not mjx.Data: resets stay cheap, and XLA drops the rest.
        fields = {  # a capsule that stands in for a geom keeps its own place and size
            name: jnp.where(simplified[:, None], getattr(model, name), value)
            if name in ("geom_pos", "geom_quat", "geom_size")
            else value
            for name, value in fields.items()
        }
        shared, blank = _as_constants(primed(model, fields), devices[0])

        def one_world(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
            inputs = {name: value for name, value in fields.items() if name in INPUTS}
            inputs |= {name: getattr(physics, name) for name in CARRIED}
            data = _consistent_step(
                _with_fields(shared, fields), blank.replace(ctrl=ctrl, **inputs)
            )
            data = _with_contact_sensors(model, shared, data)
            return physics.replace(**{name: getattr(data, name) for name in RESULTS})

        physics = physics.replace(overflow=jnp.zeros_like(physics.overflow))
        return jax.lax.fori_loop(
            0, substeps, lambda _, physics: jax.vmap(one_world)(physics, ctrl, fields), physics
        )

    if devices[0].platform != "cpu":
        return step
    return in_chunks(step, min(CHUNK, largest_batch(model)))


def largest_batch(model: mujoco.MjModel) -> int:
    """How many worlds a CPU can step together without the risk of a deadlock."""
    return max(1, 3 * MAX_CHOLESKY_FLOPS // model.nv**3)


def _as_constants(model: mujoco.MjModel, device: Any) -> tuple[Any, Any]:
    """MJX's model and blank data as constants on no device. MJX would commit them to rank 0's."""
    model.sensor_intprm[contact_sensors(model), 1] = 0  # MJX cannot reduce to a net force
    with unsupported("mjx"), jax.ensure_compile_time_eval(), jax.default_device(device):
        made = mjx.put_model(model, device, "jax"), mjx.make_data(model, device, "jax")
        return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), made)


def _with_contact_sensors(model: mujoco.MjModel, device_model: Any, data: Any) -> Any:
    """Fill in the contact sensors: the count and net force of the contacts of each geom pair."""
    sensors, contact = contact_sensors(model), data._impl.contact
    if not sensors:
        return data
    local = jnp.zeros((len(contact.dim), 3))
    for dim in sorted(set(contact.dim)):
        wrenches, rows = contact_force_dim(device_model, data, dim)
        local = local.at[rows].set(wrenches[:, :3])
    forces = jnp.sum(local[:, :, None] * contact.frame, axis=1)
    pairs = np.stack([model.sensor_objid[sensors], model.sensor_refid[sensors]], axis=1)[:, None]
    active = contact.dist < contact.includemargin
    ahead, behind = (active & (contact.geom == p).all(axis=-1) for p in (pairs, pairs[..., ::-1]))
    net = (ahead.astype(jnp.float32) - behind) @ forces
    readings = jnp.column_stack([(ahead | behind).sum(axis=1), net]).ravel()
    return data.replace(sensordata=data.sensordata.at[-len(readings) :].set(readings))


def _consistent_step(model: Any, data: Any) -> Any:
    """`mjx.step`, made stable for a solver that stops before it converges.

    Euler and implicitfast integrate the constraint force. Before convergence that force can be far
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


def in_chunks(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Wrap a batched function so that it maps over chunks of at most `size` worlds.

    A chunk stays in the processor's cache, and its solver waits only for its own slowest world.
    """

    def chunked(*arguments: Any) -> Any:
        worlds = len(jax.tree.leaves(arguments)[0])
        chunks = math.ceil(worlds / size)
        if chunks == 1:
            return function(*arguments)
        rows = np.resize(np.arange(worlds), (chunks, math.ceil(worlds / chunks)))
        inputs = jax.tree.map(lambda leaf: leaf[rows], arguments)
        results = jax.lax.map(lambda chunk: function(*chunk), inputs)
        return jax.tree.map(lambda leaf: leaf.reshape(rows.size, *leaf.shape[2:])[:worlds], results)

    return chunked


def _with_fields(model: Any, fields: Fields) -> Any:
    """MJX's model with one world's values of `fields`."""
    for name, value in fields.items():
        owner = model.opt if name.startswith("opt.") else model
        current = getattr(owner, name.removeprefix("opt."), None)
        if name.endswith("frictionloss"):  # MJX holds a row of zero friction like an equality
            value = jnp.maximum(value, NEGLIGIBLE)
        if isinstance(current, jax.Array) and name not in MJX_IGNORES:
            model = model.tree_replace({name: value.reshape(current.shape)})
        elif name not in (*INPUTS, "geom_rbound", "geom_aabb"):  # MJX needs no such bounds
            raise UserError(f"MJX cannot vary '{name}' between worlds. Use physics=native.")
    return model
