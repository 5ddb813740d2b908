"""Finding nearby links that can never touch, such as a quadruped's trunk and thigh.

Engines would test their geoms at every step. Two hinges lie between such links, so a search of all
their angles can prove that there is always a gap.
"""

import itertools

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.geometry import Geom, Joint

OVERSHOOT = 0.1  # rad; a joint's limit is soft
MAX_CELLS, MAX_SPLITS = 5000, 20  # a pair that takes more keeps its contacts
RODS = (int(Geom.mjGEOM_SPHERE), int(Geom.mjGEOM_CAPSULE))
FIRST_CUTS = (2, 6, 2)  # initial cells along the inner hinge, the outer one and a rod's axis


def out_of_reach(model: mujoco.MjModel, data: mujoco.MjData, base: int) -> list[int]:
    """The bodies two hinges from the base, made of spheres and capsules, that cannot touch it."""
    found, trunk = [], geometry.colliders(model, [base])
    for body in range(model.nbody) if trunk else ():
        parent = model.body_parentid[body]
        if model.body_parentid[parent] != base or (model.body_jntnum[[parent, body]] != 1).any():
            continue
        joints, rods = model.body_jntadr[[parent, body]], geometry.colliders(model, [body])
        bounded = model.jnt_limited[joints] & (model.jnt_type[joints] == int(Joint.mjJNT_HINGE))
        simple = rods and bounded.all() and np.isin(model.geom_type[rods], RODS).all()
        if simple and _always_apart(model, data, trunk, rods, joints):
            found.append(body)
    return found


def _always_apart(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    trunk: list[int],
    rods: list[int],
    joints: np.ndarray,
) -> bool:
    """Whether branch and bound proves that no angles of `joints` bring `rods` to the `trunk`.

    A cell is a box of both angles and of the position along one rod's axis.
    """
    turns = model.jnt_range[joints] - data.qpos[model.jnt_qposadr[joints], None]
    low, high = np.vstack([turns + np.array([-OVERSHOOT, OVERSHOOT]), [-1, 1]]).T
    places = np.array(list(itertools.product(rods, *map(range, FIRST_CUTS))))
    geoms, half = places[:, 0], np.tile((high - low) / FIRST_CUTS / 2, (len(places), 1))
    middle = low + (2 * places[:, 1:] + 1) * half
    lengths = model.geom_size[:, 1] * (model.geom_type == int(Geom.mjGEOM_CAPSULE))
    margin = model.geom_margin[trunk].max() + model.geom_margin[rods].max()
    for _ in range(MAX_SPLITS):
        along = data.geom_xmat[geoms, 2::3] * (lengths[geoms] * middle[:, 2])[:, None]
        points, outer = _turned(data, joints[1], data.geom_xpos[geoms] + along, middle[:, 1])
        points, inner = _turned(data, joints[0], points, middle[:, 0])
        gaps = _distances(model, data, trunk, points) - model.geom_size[geoms, 0] - margin
        travel = half * np.column_stack([inner, outer, lengths[geoms]])  # m, within the cell
        unsure = gaps <= travel.sum(axis=1)
        if gaps.min() <= 0 or not 0 < unsure.sum() <= MAX_CELLS:
            return not unsure.any()
        step = (half / 2 * np.eye(3)[travel.argmax(axis=1)])[unsure]
        middle = np.vstack([middle[unsure] - step, middle[unsure] + step])
        geoms, half = np.tile(geoms[unsure], 2), np.tile(half[unsure] - step, (2, 1))
    return False


def _turned(
    data: mujoco.MjData, joint: int, points: np.ndarray, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """World points (n, 3) rotated about a hinge by `angles`, and their distances from its axis."""
    axis, arms = data.xaxis[joint], points - data.xanchor[joint]
    radial = arms - np.outer(arms @ axis, axis)
    sideways = radial @ np.cross(axis, np.eye(3))
    moved = (np.cos(angles) - 1)[:, None] * radial + np.sin(angles)[:, None] * sideways
    return points + moved, np.linalg.norm(radial, axis=1)


def _distances(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int], points: np.ndarray
) -> np.ndarray:
    """Each point's distance in m to the nearest geom. All but cylinders count as their boxes."""
    centres, halves = np.split(model.geom_aabb[geoms, None], 2, axis=-1)
    local = (points - data.geom_xpos[geoms, None]) @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    local = np.abs(local - centres)
    cylinders = model.geom_type[geoms] == int(Geom.mjGEOM_CYLINDER)
    local[cylinders, :, 0] = np.hypot(local[cylinders, :, 0], local[cylinders, :, 1])
    local[cylinders, :, 1] = 0
    outside = np.maximum(local - halves, 0)
    return np.sqrt(np.einsum("gpi,gpi->gp", outside, outside).min(axis=0))
