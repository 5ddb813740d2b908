"""Forward kinematics: the poses and velocities of bodies, from qpos and qvel.

Engines differ in which derived quantities they offer and in how stale those are, and have none
after a reset. Computed here, the few that terms use are current and the same on every engine.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.robots.geometry import Joint, ancestry

FREE, BALL, SLIDE, HINGE = (
    int(kind) for kind in (Joint.mjJNT_FREE, Joint.mjJNT_BALL, Joint.mjJNT_SLIDE, Joint.mjJNT_HINGE)
)
IDENTITY = np.array([1, 0, 0, 0], np.float32)


class Motion(NamedTuple):
    """Frames in the world: position in m, orientation (w, x, y, z), m/s and rad/s."""

    pos: jax.Array
    quat: jax.Array
    lin_vel: jax.Array
    ang_vel: jax.Array

    def shifted(self, offset: jax.Array | np.ndarray) -> "Motion":
        """The motion of a point that is fixed at `offset` in the frame."""
        arm = rotate(self.quat, jnp.asarray(offset))
        return self._replace(
            pos=self.pos + arm, lin_vel=self.lin_vel + jnp.cross(self.ang_vel, arm)
        )


@functools.partial(jax.jit, inline=True)  # traced once for each shape
def rotate(quat: jax.Array, vector: jax.Array) -> jax.Array:
    """Rotate vectors by quaternions (w, x, y, z)."""
    twice = 2 * jnp.cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + jnp.cross(quat[..., 1:], twice)


def unrotate(quat: jax.Array, vector: jax.Array) -> jax.Array:
    """Express world vectors in the frames that `quat` describes."""
    return rotate(quat * np.array([1, -1, -1, -1], np.float32), vector)


def heading(quat: jax.Array) -> jax.Array:
    """The (2, 2) rotation into a frame's heading: its rows point ahead and left, on the ground."""
    x, y, _ = rotate(quat, jnp.array([1.0, 0, 0]))
    return jnp.array([[x, y], [-y, x]]) / (jnp.hypot(x, y) + 1e-6)


@functools.partial(jax.jit, inline=True)  # traced once for each shape
def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    """The quaternion product a * b."""
    scalar = a[..., :1] * b[..., :1] - jnp.sum(a[..., 1:] * b[..., 1:], axis=-1, keepdims=True)
    vector = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + jnp.cross(a[..., 1:], b[..., 1:])
    return jnp.concatenate([scalar, vector], axis=-1)


def axis_angle(axis: jax.Array, angle: jax.Array) -> jax.Array:
    """The quaternion of a turn by `angle` rad around a unit axis."""
    half = angle[..., None] / 2
    return jnp.concatenate([jnp.cos(half), axis * jnp.sin(half)], axis=-1)


class Link(NamedTuple):
    """A fixed offset followed by one joint's motion, in the frame that the offset leads to."""

    pos: jax.Array
    quat: jax.Array
    anchor: jax.Array
    turn: jax.Array
    spin: jax.Array
    slide: jax.Array
    slide_vel: jax.Array


def body_motion(
    model: mujoco.MjModel,
    field: Callable[[str], jax.Array],
    qpos: jax.Array,
    qvel: jax.Array,
    bodies: Sequence[int],
) -> Motion:
    """Forward kinematics, with one row per body. `field` gives this world's model fields."""
    inner = {parent for end in bodies for parent in ancestry(model, end)[:-1]}
    ends = [end for end in bodies if end not in inner]  # the others lie on the way to these
    body, joint = _chains(model, ends)
    kind = np.where(joint >= 0, model.jnt_type[joint], -1)[..., None]
    position, dof = model.jnt_qposadr[joint][..., None], model.jnt_dofadr[joint][..., None]

    def read(values: jax.Array, start: np.ndarray, count: int) -> jax.Array:
        return values[np.minimum(start + np.arange(count), len(values) - 1)]

    free = kind == FREE
    quaternion = free | (kind == BALL)
    axis = field("jnt_axis")[joint]
    amount, rate = read(qpos - field("qpos0"), position, 1), read(qvel, dof, 1)
    turn = jnp.where(kind == HINGE, axis_angle(axis, amount[..., 0]), IDENTITY)
    links = Link(
        pos=field("body_pos")[body] * ~free,
        quat=jnp.where(free, IDENTITY, field("body_quat")[body]),
        anchor=field("jnt_pos")[joint] * ((kind == HINGE) | (kind == BALL)),
        turn=jnp.where(quaternion, read(qpos, position + 3 * free, 4), turn),
        spin=jnp.where(quaternion, read(qvel, dof + 3 * free, 3), axis * rate * (kind == HINGE)),
        slide=jnp.where(free, read(qpos, position, 3), axis * amount * (kind == SLIDE)),
        slide_vel=jnp.where(free, read(qvel, dof, 3), axis * rate * (kind == SLIDE)),
    )
    if len(ends) == len(bodies):
        return _compose_links(links, False)
    depth, chain = np.transpose([np.argwhere(body == end)[0] for end in bodies])
    depth += np.maximum(model.body_jntnum[list(bodies)] - 1, 0)
    return Motion(*(part[depth, chain] for part in _compose_links(links, True)))


def _chains(model: mujoco.MjModel, bodies: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Body and joint of each link, as [depth, chain]. Body 0 and joint -1 do nothing."""
    chains = []
    for end in bodies:
        chain = []
        for body in ancestry(model, end):
            first = model.body_jntadr[body]
            chain += [(body, first), *((0, first + n) for n in range(1, model.body_jntnum[body]))]
        chains.append(chain)
    depth = max(1, *map(len, chains))
    table = np.array([chain + [(0, -1)] * (depth - len(chain)) for chain in chains])
    return table[..., 0].T, table[..., 1].T


@functools.partial(jax.jit, static_argnums=1)
def _compose_links(links: Link, every_link: bool) -> Motion:
    """Compose each chain's links. Returns the frame after every link, or only after the last."""

    def step(frame: Motion, link: Link) -> tuple[Motion, Motion | None]:
        frame = frame.shifted(link.pos + rotate(link.quat, link.slide + link.anchor))
        before = multiply(frame.quat, link.quat)
        after = multiply(before, link.turn)
        lin_vel = frame.lin_vel + rotate(before, link.slide_vel)
        ang_vel = frame.ang_vel + rotate(after, link.spin)
        frame = Motion(frame.pos, after, lin_vel, ang_vel).shifted(-link.anchor)
        return frame, frame if every_link else None

    zero = jnp.zeros(links.pos.shape[1:])
    world = Motion(zero, jnp.tile(IDENTITY, (len(zero), 1)), zero, zero)
    last, each = jax.lax.scan(step, world, links)
    return each or last
