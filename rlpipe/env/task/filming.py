"""The sensor model of depth cameras: their rate, latency, mounting error, noise and holes.

A camera runs on a clock of its own, which all worlds share and no reset stops. So an episode that
begins between two frames has a blank image until the next.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.sections.cameras import Camera
from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.env.task.episode import next_keys
from rlpipe.physics.interface import Caster
from rlpipe.scene.cameras import Mounted
from rlpipe.scene.scene import Scene


def closeness(depth: jax.Array, camera: Camera) -> jax.Array:
    """A raw depth image as a policy sees it: from 1 at the near end of the range to 0 at the far.

    A negative pixel, which has hit nothing, counts as far. A hole, which is zero or NaN, takes the
    mean of those of its eight neighbours that are none. The shape is kept.
    """
    (near, far), image = camera.range_m, depth.reshape(camera.resolution[::-1])
    values = jnp.where(image > 0, jnp.clip((far - image) / (far - near), 0, 1), 0)
    read = jnp.abs(image) > 0

    def around(pixels: jax.Array) -> jax.Array:
        for axis in (0, 1):
            edge = jnp.zeros_like(jax.lax.slice_in_dim(pixels, 0, 1, axis=axis))
            padded = jnp.concatenate([edge, pixels, edge], axis)
            size = pixels.shape[axis]
            one, two, three = (
                jax.lax.slice_in_dim(padded, n, n + size, axis=axis) for n in range(3)
            )
            pixels = one + two + three
        return pixels

    filled = around(values) / jnp.maximum(around(read.astype(jnp.float32)), 1)
    return jnp.where(read, values, filled).reshape(depth.shape)


def blank_frames(scene: Scene) -> dict[str, jax.Array]:
    """Each camera's latest image, its episode's random draws, and the poses that it lags behind."""
    frames: dict[str, jax.Array] = {}
    for name, camera in scene.cameras.items():
        lag = round(camera.config.latency[1] / scene.control_dt)
        shapes = {"image": len(camera.rays), "draws": 7, "qpos": (lag + 1, scene.model.nq)}
        frames |= {f"cameras.{name}.{part}": jnp.zeros(shape) for part, shape in shapes.items()}
    return frames


def film(
    worlds: State, clock: jax.Array, casters: Mapping[str, Caster], over_worlds: Callable[..., Any]
) -> State:
    """Advance the cameras of all worlds by a control step, which `clock` counts."""
    for name, caster in casters.items():
        worlds = _film(worlds, clock, name, caster, over_worlds)
    return worlds


def _film(
    before: State, clock: jax.Array, name: str, caster: Caster, over_worlds: Callable[..., Any]
) -> State:
    worlds, (qpos, origin, quat), keys = over_worlds(lambda state: _aim(state, name))(before)
    camera, frames, slot = worlds.scene.cameras[name], worlds.agent.frames, f"cameras.{name}.image"

    def take() -> jax.Array:
        rays = kinematics.rotate(quat[:, None], jnp.asarray(camera.rays, jnp.float32))
        ways = caster(qpos, origin, rays, worlds.fields)
        return jax.vmap(functools.partial(_develop, camera=camera))(ways, keys)

    image = jax.lax.cond(clock % camera.period == 0, take, lambda: frames[slot])
    return worlds.with_agent(frames=frames | {slot: image})


def _aim(state: State, name: str) -> tuple[State, tuple[jax.Array, ...], jax.Array]:
    """The pose that a frame would show now, the camera's place in it, and a key for its noise."""
    camera, frames, prefix = state.scene.cameras[name], state.agent.frames, f"cameras.{name}."
    config, (state, (draw_key, noise_key)), first = (
        camera.config,
        next_keys(state, 2),
        state.age == 0,
    )
    draws = jnp.where(
        first, jax.random.uniform(draw_key, (7,), minval=-1), frames[prefix + "draws"]
    )
    past = jnp.where(first, state.qpos, jnp.vstack([state.qpos, frames[prefix + "qpos"][:-1]]))
    least = round(config.latency[0] / state.scene.control_dt)
    qpos = past[least + ((draws[6] + 1) / 2 * (len(past) - least)).astype(int)]
    body = state.with_physics(qpos=qpos).body(state.scene.model.body(camera.body).name)
    error = jnp.append(1, np.radians(config.mount_error_deg) / 2 * draws[3:6])
    quat = kinematics.multiply(jnp.asarray(camera.quat), error / jnp.linalg.norm(error))
    origin = body.shifted(camera.pos + config.mount_error_m * draws[:3]).pos
    state = state.with_agent(frames=frames | {prefix + "draws": draws, prefix + "qpos": past})
    return state, (qpos, origin, kinematics.multiply(body.quat, quat)), noise_key


def _develop(ways: jax.Array, key: jax.Array, camera: Mounted) -> jax.Array:
    """A raw depth image in m from the lengths of its rays: -1 out of range, and 0 in a hole."""
    config, (noise_key, hole_key) = camera.config, jax.random.split(key)
    depth = ways * -camera.rays[:, 2].astype(np.float32)
    seen = (ways >= 0) & (depth < config.range_m[1])
    depth = jnp.where(
        seen, depth * (1 + config.noise * jax.random.normal(noise_key, ways.shape)), -1
    )
    return jnp.where(jax.random.uniform(hole_key, ways.shape) < config.holes, 0, depth)
