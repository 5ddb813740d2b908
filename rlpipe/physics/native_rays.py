"""Ray casting in C MuJoCo, called from inside the compiled rollout."""

import copy
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import mujoco
import numpy as np

from rlpipe.config.schema import PhysicsConfig
from rlpipe.physics.fields import INPUTS
from rlpipe.physics.interface import Caster, Fields
from rlpipe.physics.native import HostCalls, thread_count


def make(
    model: mujoco.MjModel, unseen: int, reach: float, config: PhysicsConfig, devices: Sequence[Any]
) -> Caster:
    """Make a ray caster that ignores the body `unseen`, and may miss geoms beyond `reach` m."""
    threads = thread_count(config, devices)
    pool, idle = ThreadPoolExecutor(threads * len(devices)), list[WorldCaster]()

    def cast_some(fields: tuple[str, ...], result: np.ndarray, inputs: Any, worlds: Any) -> None:
        try:
            caster = idle.pop()
        except IndexError:
            caster = WorldCaster(model, unseen, reach)
        for world in worlds:
            qpos, origin, rays, *values = (array[world] for array in inputs)
            result[world] = caster.cast(qpos, origin, rays, dict(zip(fields, values, strict=True)))
        idle.append(caster)

    def on_host(fields: tuple[str, ...], result: np.ndarray, *inputs: Any) -> np.ndarray:
        some = functools.partial(cast_some, fields, result, [np.asarray(it) for it in inputs])
        list(pool.map(some, np.array_split(np.arange(len(result)), threads)))
        return result

    calls = HostCalls(model, ("rays", unseen, reach), on_host, devices[0].platform)

    def cast(qpos: jax.Array, origin: jax.Array, rays: jax.Array, fields: Fields) -> jax.Array:
        return calls(rays.shape[:2], (qpos, origin, rays), fields)

    return cast


class WorldCaster:
    """One thread's copy of the model and data, which casts the rays of one world at a time."""

    def __init__(self, model: mujoco.MjModel, unseen: int, reach: float) -> None:
        self.model, self.data = copy.copy(model), mujoco.MjData(model)
        self.unseen, self.reach = unseen, reach

    def cast(self, qpos: Any, origin: Any, rays: np.ndarray, fields: dict[str, Any]) -> np.ndarray:
        """The distance in m along each unit vector (n, 3) to the first geom, or -1."""
        model, data, distances = self.model, self.data, np.zeros(len(rays))
        if not (np.isfinite(qpos).all() and np.isfinite(rays).all() and rays.any()):
            return distances  # the guards report this world
        for name, value in fields.items():
            getattr(data if name in INPUTS else model, name)[...] = value
        if fields:  # what the compiler has cached no longer holds
            model.body_sameframe[:] = model.geom_sameframe[:] = 0
            model.body_bvhadr[:] = -1
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        start, directions = origin.astype(float), rays.astype(float).ravel()
        mujoco.mj_multiRay(
            *(model, data, start, directions, None, True, self.unseen),
            *(np.zeros(len(distances), np.int32), distances, None, len(distances), self.reach),
        )
        return distances
