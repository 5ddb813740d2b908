"""The MuJoCo Warp engine, driven without MJX. Its model and data stay on Warp's side.

A control step is one call from JAX and, on a GPU, one CUDA graph. One packed array goes in and one
comes out: the arrays that Warp steps are views of a single buffer, so each takes a single copy.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import warp as wp
from mujoco.mjx.third_party import mujoco_warp as mjw

from rlpipe.config.schema import PhysicsConfig
from rlpipe.errors import UserError
from rlpipe.physics.fields import INPUTS, primed
from rlpipe.physics.interface import CARRIED, RESULTS, Engine, Fields, Physics, unsupported
from rlpipe.physics.warp_buffers import buffers
from rlpipe.physics.warp_runtime import start_warp

ALIGNMENT = 4  # floats; Warp's tiles load 16 bytes at a time
# Reaching an iteration limit drops no contact, and the guards detect a bad acceleration themselves.
HARMLESS = mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS | mjw.OverflowType.BADQACC
OUTPUTS = (*RESULTS, "overflow")
POSES = {"geom_pos", "geom_quat", "body_pos", "body_quat"}
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def make(
    model: mujoco.MjModel, substeps: int, config: PhysicsConfig, devices: Sequence[Any]
) -> Engine:
    """Make the Warp engine for the given local JAX devices."""

    @functools.cache
    def call_for(shapes: Shapes) -> tuple[Layout, Any]:
        layout = Layout(dict(shapes), OUTPUTS)
        call = as_jax_call(lambda on: Batch(model, substeps, config, layout, on), layout, devices)
        return layout, call

    start_warp(devices[0].platform == "gpu")

    def step(physics: Physics, ctrl: jax.Array, fields: Fields) -> Physics:
        inputs = _warp_fields(fields) | {"ctrl": ctrl}
        outputs = {name: getattr(physics, name) for name in OUTPUTS}
        layout, call = call_for(tuple((n, a.shape) for n, a in (inputs | outputs).items()))
        (packed,) = call(layout.pack(inputs | {name: outputs[name] for name in CARRIED}))
        results = layout.unpack(packed)
        flags = jax.lax.bitcast_convert_type(results.pop("overflow"), jnp.int32)
        return Physics(**results, overflow=(flags & ~int(HARMLESS)).astype(jnp.float32))

    return step


def as_jax_call(make: Callable[[str], "Packed"], layout: "Layout", devices: Sequence[Any]) -> Any:
    """A JAX function from packed inputs to outputs. `make` gets the name of a Warp device."""
    on_gpu = devices[0].platform == "gpu"
    # Warp runs one call at a time, so the devices that JAX makes of a CPU can share its data.
    places = [f"cuda:{device.local_hardware_id}" for device in devices] if on_gpu else ["cpu"]
    batches = {place: make(place) for place in places}

    def call(inputs: wp.array[float], outputs: wp.array[float]) -> None:
        batches[inputs.device.alias].run(inputs, outputs)

    # Staging gives the CUDA graph fixed addresses, so that it is captured once, and not whenever
    # XLA moves a buffer.
    modes = wp.JaxCallableGraphMode
    mode = modes.WARP_STAGED if on_gpu else modes.NONE
    return wp.jax_callable(call, graph_mode=mode, output_dims=layout.outputs)


def make_model_and_data(model: mujoco.MjModel, config: PhysicsConfig, worlds: int) -> Any:
    """Make Warp's Model and Data on its current device."""
    contacts, convex_pairs, rows = buffers(model, config)
    on_device = mjw.put_model(model)
    on_device.opt.warn_overflow = 0  # it would print a line per world and step
    on_device.opt.deterministic = config.deterministic
    sizes = {"nconmax": contacts, "nccdmax": max(1, convex_pairs), "njmax": rows}
    return on_device, mjw.make_data(model, worlds, **sizes)


class Layout:
    """Where each array lies in the packed buffer: inputs, then the carried state, then results."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], results: Sequence[str]) -> None:
        self.shapes, self.results = shapes, results
        self.room = {n: -(-math.prod(s) // ALIGNMENT) * ALIGNMENT for n, s in shapes.items()}
        ends = np.cumsum([0, *self.room.values()]).tolist()
        self.starts, self.size = dict(zip(shapes, ends, strict=False)), ends[-1]
        self.first_output = self.starts[results[0]]
        self.outputs = self.size - self.first_output

    def pack(self, arrays: Mapping[str, jax.Array]) -> jax.Array:
        """Concatenate the arrays into one, with each padded to the alignment."""
        parts = [jnp.pad(a.ravel(), (0, self.room[name] - a.size)) for name, a in arrays.items()]
        return jnp.concatenate(parts, dtype=jnp.float32)

    def unpack(self, packed: jax.Array) -> dict[str, jax.Array]:
        """Split the packed outputs into the arrays of `results`."""

        def part(name: str) -> jax.Array:
            start, shape = self.starts[name] - self.first_output, self.shapes[name]
            return packed[start : start + math.prod(shape)].reshape(shape)

        return {name: part(name) for name in self.results}


class Packed:
    """A Warp model and data, whose arrays `names` are views of one buffer.

    Construct it while `on`, the name of a Warp device, is the current device.
    """

    def __init__(
        self, model: Any, data: Any, layout: Layout, on: str, names: Iterable[str]
    ) -> None:
        self.model, self.data, self.layout, self.device = model, data, layout, on
        self.buffer = wp.zeros(layout.size, float)
        for name in names:
            self._move_into_buffer(name)
        # Warp computes the poses of geoms that are welded to the world only once. `unwelded` has no
        # such geoms, so its kinematics apply per-world poses to all of them.
        self.unwelded = None
        if POSES & set(layout.shapes):
            self.unwelded = dataclasses.replace(model, body_weldid=wp.ones_like(model.body_weldid))

    def compute(self) -> None:
        """Compute the buffer's results from its inputs."""
        raise NotImplementedError

    def run(self, inputs: Any, outputs: Any) -> None:
        """Compute the packed `outputs` from the packed `inputs`."""
        with wp.ScopedDevice(self.device):
            wp.copy(self.buffer, inputs)
            self.compute()
            wp.copy(outputs, self.buffer, src_offset=self.layout.first_output, count=outputs.size)

    def view(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        """The part of the buffer that has this name in the layout."""
        start = self.buffer.ptr + 4 * self.layout.starts[name]
        return wp.array(ptr=start, dtype=dtype, shape=shape)

    def _move_into_buffer(self, name: str) -> None:
        """Replace one of Warp's arrays by a view of the buffer, with a row for each world."""
        in_data = name in ("ctrl", *INPUTS, *OUTPUTS)
        owner = self.data if in_data else self.model.opt if "." in name else self.model
        field, shape = name.removeprefix("opt."), self.layout.shapes[name]
        spec = {f.name: f.type for f in dataclasses.fields(owner)}.get(field)
        if getattr(spec, "shape", ())[:1] not in (("*",), ("nworld",)):
            raise UserError(f"Warp cannot vary '{name}' between worlds. Use physics=native.")
        old = getattr(owner, field)
        if not math.prod(shape):
            return
        view = self.view(name, old.dtype, (shape[0], *old.shape[1:]))
        view.assign(np.broadcast_to(old.numpy(), (shape[0], *old.numpy().shape[1:])).copy())
        setattr(owner, field, view)


class Batch(Packed):
    """One device's worlds in Warp. No state survives from one step to the next."""

    def __init__(
        self, model: mujoco.MjModel, substeps: int, config: PhysicsConfig, layout: Layout, on: str
    ) -> None:
        model, worlds = primed(model, layout.shapes), layout.shapes["qpos"][0]
        with wp.ScopedDevice(on), unsupported("warp"):
            on_device, data = make_model_and_data(model, config, worlds)
            super().__init__(on_device, data, layout, on, layout.shapes)
            self.substeps = 1
            self.compute()  # kernels cannot be loaded while a graph is captured
            wp.synchronize_device()
        self.substeps = substeps

    def compute(self) -> None:
        self.data.time.zero_()
        self.data.overflow.zero_()
        if self.unwelded:
            mjw.kinematics(self.unwelded, self.data)
        for _ in range(self.substeps):
            mjw.step(self.model, self.data)


def _warp_fields(fields: Fields) -> Fields:
    """The fields as Warp's model has them: it stores impratio as its inverse square root."""
    fields = dict(fields)
    if "opt.impratio" in fields:
        fields["opt.impratio_invsqrt"] = jax.lax.rsqrt(fields.pop("opt.impratio"))
    return fields
