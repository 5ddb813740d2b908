"""The compiled programs of a run, or their eager forms for debugging."""

import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import SingleDeviceSharding

from rlpipe.env.terms import no_breakpoints
from rlpipe.physics.compiling import options_for
from rlpipe.training.devices import Devices
from rlpipe.training.iteration import Trainer, TrainState

KEY = jax.ShapeDtypeStruct((2,), np.uint32)


class Programs(NamedTuple):
    """The compiled rollout and update, and for a new run its initial state."""

    collect: Any
    learn: Any
    fresh: TrainState | None


def seed_key(seed: int) -> np.ndarray:
    """The random generator's state for a seed."""
    return np.array([0, seed], np.uint32)


def state_shapes(trainer: Trainer) -> TrainState:
    """The shapes of the training state, without computing it."""
    with no_breakpoints():
        return jax.eval_shape(_jitted_start(trainer), KEY)


@functools.cache
def _jitted_start(trainer: Trainer) -> Any:
    return jax.jit(trainer.start)


def compile_programs(
    trainer: Trainer, devices: Devices, start: bool, eager: Collection[str] = ()
) -> Programs:
    """Compile the rollout and the update, and with `start`, compute the initial state.

    Each program compiles in the background while the next one is traced, the slowest first.
    `eager` are the parts that `debug.no_jit` leaves uncompiled.
    """
    no_jit = set(eager)
    shapes, options = state_shapes(trainer), options_for(trainer.engine)
    layout = devices.layout(shapes)
    collect: Any = jax.jit(
        trainer.collect,
        in_shardings=(layout.learner, layout.experience),
        out_shardings=(layout.experience, devices.split_rollout, devices.replicated),
    )
    update_inputs: Any = (devices.replicated, devices.split_rollout, devices.replicated)
    if devices.updates_on_one_device:
        update_inputs = (SingleDeviceSharding(devices.mesh.devices[0]),) * 3
    learn: Any = jax.jit(
        trainer.learn,
        in_shardings=update_inputs,
        out_shardings=update_inputs[0],
    )
    with ThreadPoolExecutor(3) as pool, no_breakpoints():
        rollout = collect.lower(shapes.learner, shapes.experience)
        collecting = None if no_jit - {"update"} else pool.submit(rollout.compile, options)
        update = learn.lower(
            shapes.learner, _without_sharding(rollout.out_info[1]), trainer.schedule(0)
        )
        learning = None if "update" in no_jit else pool.submit(update.compile)
        starting = (
            pool.submit(_jitted_start(trainer).lower(KEY).compile, options_for()) if start else None
        )
    if collecting:
        collect = collecting.result()
    else:
        loop = functools.partial(python_repeat, compiled=not no_jit & {"rollout", "terms"})
        collect = functools.partial(trainer.collect, repeat=loop)
    learn = learning.result() if learning else jax.disable_jit()(trainer.learn)
    if devices.updates_on_one_device:
        learn = _through_host(learn)
    return Programs(collect, learn, starting.result()(seed_key(trainer.seed)) if starting else None)


def _without_sharding(shapes: Any) -> Any:
    """The shapes and types of a tree, without their sharding."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)


def _through_host(program: Any) -> Any:
    """Pass a program's arguments and results as NumPy arrays, which on a CPU copies least."""

    @functools.wraps(program, updated=())
    def call(*inputs: Any) -> Any:
        return jax.device_get(program(*jax.device_get(inputs)))

    return call


def python_repeat(step: Callable[[Any], Any], carry: Any, times: int, compiled: bool) -> Any:
    """Like `iteration.repeat`, but as a Python loop that a debugger can step through."""
    step, outputs = jax.jit(step) if compiled else step, []
    for _ in range(times):
        carry, output = step(carry)
        outputs.append(output)
    return carry, _stack(outputs)


def world_by_world(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.vmap`, but in a Python loop, so that a term sees plain arrays."""

    def looped(*arguments: Any) -> Any:
        worlds = range(len(jax.tree.leaves(arguments)[0]))
        return _stack([function(*jax.tree.map(lambda a, i=i: a[i], arguments)) for i in worlds])

    return looped


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
