"""Ray casting in MuJoCo Warp. As for a step, one packed array goes in and one comes out."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import jax
import mujoco
import warp as wp
from mujoco.mjx.third_party import mujoco_warp as mjw
from mujoco.mjx.third_party.mujoco_warp._src.types import vec6

from rlpipe.config.schema import PhysicsConfig
from rlpipe.physics.interface import Caster, Fields, unsupported
from rlpipe.physics.warp import Layout, Packed, Shapes, as_jax_call

OWN = ("origins", "rays", "ways")  # these arrays are neither the model's nor the data's


def make(
    model: mujoco.MjModel, unseen: int, reach: float, config: PhysicsConfig, devices: Sequence[Any]
) -> Caster:
    """Make a ray caster that ignores the body `unseen`."""
    model = copy.copy(model)  # nothing collides here, so Warp needs no table of pairs
    model.geom_contype[:] = model.geom_conaffinity[:] = 0

    @functools.cache
    def call_for(shapes: Shapes) -> tuple[Layout, Any]:
        layout = Layout(dict(shapes), ("ways",))
        return layout, as_jax_call(lambda on: Tracer(model, unseen, layout, on), layout, devices)

    def cast(qpos: jax.Array, origin: jax.Array, rays: jax.Array, fields: Fields) -> jax.Array:
        origins = jax.numpy.broadcast_to(origin[:, None], rays.shape)
        inputs = fields | {"qpos": qpos, "origins": origins, "rays": rays}
        shapes = (
            *((name, array.shape) for name, array in inputs.items()),
            ("ways", rays.shape[:2]),
        )
        layout, call = call_for(shapes)
        return layout.unpack(call(layout.pack(inputs))[0])["ways"]

    return cast


class Tracer(Packed):
    """One device's worlds, with the bounding volumes that the ray tracer searches."""

    def __init__(self, model: mujoco.MjModel, unseen: int, layout: Layout, on: str) -> None:
        worlds, count = shape = layout.shapes["ways"]
        with wp.ScopedDevice(on), unsupported("warp"):
            data = mjw.make_data(model, worlds, nconmax=1, njmax=1)
            names = [name for name in layout.shapes if name not in OWN]
            super().__init__(mjw.put_model(model), data, layout, on, names)
            self.context = mjw.create_render_context(
                model, worlds, use_textures=False, enabled_geom_groups=[*range(6)], cam_active=[]
            )
            self.origins, self.rays = (self.view(name, wp.vec3, shape) for name in OWN[:2])
            self.ways, self.unseen = self.view("ways", float, shape), wp.full(count, unseen, int)
            self.unread = wp.zeros(shape, int), wp.zeros(shape, wp.vec3)  # geoms and normals
            self.rays.fill_(wp.vec3(0, 0, -1))
            self.compute()  # kernels cannot be loaded while a graph is captured
            wp.synchronize_device()

    def compute(self) -> None:
        mjw.kinematics(self.unwelded or self.model, self.data)
        mjw.refit_bvh(self.model, self.data, self.context)
        mjw.rays(
            *(self.model, self.data, self.origins, self.rays, vec6(-1), True, self.unseen),
            *(self.ways, *self.unread, self.context),
        )
