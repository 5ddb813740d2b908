"""Making the engine that a config names."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec

from rlpipe.config.schema import PhysicsConfig
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.physics.fields import for_engine
from rlpipe.physics.interface import Caster, Engine, Fields, Physics
from rlpipe.physics.traits import ENGINES
from rlpipe.scene.cameras import Mounted
from rlpipe.scene.lean import without_decoration
from rlpipe.scene.scene import Scene

SEEN_BY_RAYS = re.compile(r"(body|geom|mocap)_(pos|quat)|geom_size|jnt_(pos|axis)|qpos0")


def make_engine(
    scene: Scene, config: PhysicsConfig, robot: RobotConfig, mesh: Mesh | None = None
) -> Engine:
    """The jitted step function of the configured engine. With a `mesh`, worlds are sharded."""
    model, traits = without_decoration(scene.spec, scene.model), ENGINES[config.engine]
    devices = mesh.local_devices if mesh else jax.local_devices()[:1]
    module = importlib.import_module(f"rlpipe.physics.{traits.name}")  # some are slow to import
    engine: Engine = module.make(traits.tuned(model, robot), scene.substeps, config, devices)

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        with jax.default_matmul_precision("highest"):
            return engine(physics, ctrl, for_engine(scene.model, model, fields))

    return _compiled(step, mesh)


def make_casters(
    scene: Scene, config: PhysicsConfig, mesh: Mesh | None = None
) -> dict[str, Caster]:
    """The jitted function that casts the rays of each camera, on the configured engine."""
    devices = mesh.local_devices if mesh else jax.local_devices()[:1]

    def caster(camera: Mounted) -> Caster:
        module = importlib.import_module(f"rlpipe.physics.{config.engine}_rays")
        reach = camera.config.range_m[1] / -camera.rays[:, 2].max()
        own: Caster = module.make(scene.model, camera.unseen, reach, config, devices)

        def cast(qpos: jax.Array, origin: jax.Array, rays: jax.Array, fields: Fields) -> jax.Array:
            seen = {name: value for name, value in fields.items() if SEEN_BY_RAYS.fullmatch(name)}
            return own(qpos, origin, rays, for_engine(scene.model, scene.model, seen))

        return _compiled(cast, mesh)

    return {name: caster(camera) for name, camera in scene.cameras.items()}


def _compiled(function: Callable[..., Any], mesh: Mesh | None) -> Any:
    """Jit a batched function, with the worlds sharded over the mesh if it has several devices."""
    if mesh is None or mesh.size == 1:
        return jax.jit(function)
    worlds = PartitionSpec(mesh.axis_names)
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=worlds, out_specs=worlds, check_vma=False)
    )
