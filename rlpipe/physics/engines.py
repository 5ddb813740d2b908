"""Making the engine that a config names."""

import importlib

import jax
from jax.sharding import Mesh, PartitionSpec

from rlpipe.config.schema import Config
from rlpipe.physics.fields import for_engine
from rlpipe.physics.interface import Engine, Fields, Physics
from rlpipe.physics.traits import ENGINES
from rlpipe.scene.lean import without_decoration
from rlpipe.scene.scene import Scene


def make_engine(scene: Scene, config: Config, mesh: Mesh | None = None) -> Engine:
    """The jitted step function of the configured engine. With a `mesh`, worlds are sharded."""
    model, traits = without_decoration(scene.spec, scene.model), ENGINES[config.physics.engine]
    devices = mesh.local_devices if mesh else jax.local_devices()[:1]
    module = importlib.import_module(f"rlpipe.physics.{traits.name}")  # some are slow to import
    engine: Engine = module.make(
        traits.tuned(model, config.robot), scene.substeps, config.physics, devices
    )

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        with jax.default_matmul_precision("highest"):
            return engine(physics, ctrl, for_engine(scene.model, model, fields))

    if mesh is None or mesh.size == 1:
        return jax.jit(step)
    worlds = PartitionSpec(mesh.axis_names)
    return jax.jit(
        jax.shard_map(step, mesh=mesh, in_specs=worlds, out_specs=worlds, check_vma=False)
    )
