"""The choice among the engines."""

import jax
import mujoco
from jax.sharding import Mesh, PartitionSpec

from rlpipe.config.schema import PhysicsConfig
from rlpipe.config.sizing import usable_cores
from rlpipe.physics.fields import with_derived
from rlpipe.physics.interface import Engine, Fields, Physics
from rlpipe.physics.native import NativeEngine


def make_engine(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, mesh: Mesh | None = None
) -> Engine:
    """With a mesh of several devices, each one steps its own share of the worlds."""
    engine: Engine
    if config.engine == "native":
        callers = len(mesh.local_devices) if mesh else 1
        threads = max(1, (config.threads or len(usable_cores())) // callers)
        engine = NativeEngine(model, substeps, threads)
    else:
        from rlpipe.physics import mjx  # slow to import

        if config.engine == "warp":
            engine = mjx.warp_engine(model, substeps, config)
        else:
            engine = mjx.mjx_engine(model, substeps)

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        return engine(physics, ctrl, with_derived(model, fields))

    if mesh is None or mesh.size == 1:
        return jax.jit(step)
    worlds = PartitionSpec(mesh.axis_names)
    return jax.jit(
        jax.shard_map(step, mesh=mesh, in_specs=worlds, out_specs=worlds, check_vma=False)
    )
