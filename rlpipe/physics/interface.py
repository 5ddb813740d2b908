"""The interface of an engine: its step function, and the state that goes in and out."""

import contextlib
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

from rlpipe.errors import UserError


class Physics(struct.PyTreeNode):
    """The state that a world carries from one step to the next, with MjData's names."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    # Results of the last substep. They are zero right after a reset.
    actuator_force: jax.Array
    sensordata: jax.Array
    overflow: jax.Array  # the engine's flags if it dropped contacts or constraints, and else 0


# Per-world values of MjModel fields, by name; options are named like "opt.gravity".
Fields = dict[str, jax.Array]

# (physics, ctrl, fields) -> physics one control step later. The first axis is the world.
Engine = Callable[[Physics, jax.Array, Fields], Physics]

# (qpos, origin, unit vectors, fields) -> the distance in m along each ray to the first geom, or -1.
# The first axis is the world, and vectors are in the world frame.
Caster = Callable[[jax.Array, jax.Array, jax.Array, Fields], jax.Array]

CARRIED = ("qpos", "qvel", "act", "qacc_warmstart")
RESULTS = (*CARRIED, "actuator_force", "sensordata")


def at_home(model: mujoco.MjModel) -> Physics:
    """The state of one world at rest in the keyframe `home`."""
    return Physics(
        qpos=jnp.asarray(model.key("home").qpos, jnp.float32),
        qvel=jnp.zeros(model.nv),
        act=jnp.zeros(model.na),
        qacc_warmstart=jnp.zeros(model.nv),
        actuator_force=jnp.zeros(model.nu),
        sensordata=jnp.zeros(model.nsensordata),
        overflow=jnp.zeros(()),
    )


@contextlib.contextmanager
def unsupported(engine: str) -> Iterator[None]:
    """Turn an engine's NotImplementedError about a model into a UserError with advice."""
    try:
        yield
    except NotImplementedError as error:
        raise UserError(
            f"physics={engine} cannot simulate this model: {error}. Remove that from the model "
            "or from robot.sensors, or use physics=native."
        ) from None
