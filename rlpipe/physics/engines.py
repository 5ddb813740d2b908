"""The choice among the engines."""

import jax
from jax.sharding import Mesh, PartitionSpec

from rlpipe.config.schema import PhysicsConfig
from rlpipe.config.sizing import usable_cores
from rlpipe.physics.fields import for_lean_model, with_derived
from rlpipe.physics.interface import Engine, Fields, Physics
from rlpipe.physics.native import NativeEngine
from rlpipe.robots.lean import without_decoration
from rlpipe.robots.scene import Scene


def make_engine(scene: Scene, config: PhysicsConfig, mesh: Mesh | None = None) -> Engine:
    """With a mesh of several devices, each one steps its own share of the worlds."""
    model, substeps = without_decoration(scene.spec, scene.model), scene.substeps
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
        return engine(
            physics, ctrl, for_lean_model(scene.model, model, with_derived(scene.model, fields))
        )

    if mesh is None or mesh.size == 1:
        return jax.jit(step)
    worlds = PartitionSpec(mesh.axis_names)
    return jax.jit(
        jax.shard_map(step, mesh=mesh, in_specs=worlds, out_specs=worlds, check_vma=False)
    )
