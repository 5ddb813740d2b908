"""Collisions in MJX: the geom pairs that it supports, their memory, and capsules for the rest."""

import copy
from collections import defaultdict

import mujoco
import numpy as np

from rlpipe.robots.adapt import ROBOT_BIT
from rlpipe.robots.geometry import all_colliders, collision_pairs, hull_planes
from rlpipe.robots.names import some
from rlpipe.robots.whole_body import BODY_BIT, LEG_BITS

# The pairs of shapes for which MJX-JAX has no collision function.
MJX_GAPS = {
    ("hfield", "ellipsoid"),
    ("hfield", "cylinder"),
    ("ellipsoid", "box"),
    ("ellipsoid", "mesh"),
    ("cylinder", "box"),
    ("cylinder", "mesh"),
}
CONTACTS = {"sphere": 1, "ellipsoid": 1, "capsule": 2, "cylinder": 3}  # per pair; otherwise 4
ROUND = ("cylinder", "ellipsoid")
Z_ONTO = np.array([[1, 0, 1, 0], [1, -1, 0, 0], [2**0.5, 0, 0, 0]]) / 2**0.5  # z onto x, y, z


def shape(model: mujoco.MjModel, geom: int) -> str:
    """A geom's type, as MJCF spells it."""
    return mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()


def simplified_geoms(model: mujoco.MjModel) -> list[int]:
    """A legged robot's colliders, other than soles, that MJX cannot collide or finds too costly."""
    solid = all_colliders(model)
    body = [geom for geom in solid if model.geom_contype[geom] & BODY_BIT]
    stays_round = any(shape(model, geom) in ROUND for geom in solid if geom not in body)
    shapes = (*ROUND, "mesh", "box") if stays_round else (*ROUND, "mesh")
    return [geom for geom in body if shape(model, geom) in shapes]


def for_mjx(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy with a capsule inside each of `simplified_geoms`, so that no new overlap arises."""
    fitted = copy.copy(model)
    for geom in simplified_geoms(model):
        centre, axis, radius, half_length = _capsule_inside(model, geom)
        mujoco.mju_rotVecQuat(fitted.geom_pos[geom], centre, model.geom_quat[geom])
        fitted.geom_pos[geom] += model.geom_pos[geom]
        mujoco.mju_mulQuat(fitted.geom_quat[geom], model.geom_quat[geom], Z_ONTO[axis])
        fitted.geom_type[geom], fitted.geom_dataid[geom] = mujoco.mjtGeom.mjGEOM_CAPSULE, -1
        fitted.geom_size[geom], fitted.geom_sameframe[geom] = [radius, half_length, 0], 0
    legs = fitted.geom_contype & sum(LEG_BITS)
    if len(set(legs) - {0}) > 2:  # mesh-mesh tests cost too much for so many soles, as tyres
        soles = (legs > 0) & (fitted.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))
        fitted.geom_contype[soles], fitted.geom_conaffinity[soles] = ROBOT_BIT, 0
    return fitted


def _capsule_inside(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, int, float, float]:
    """A capsule that fits in a geom: its centre in the geom's frame, axis, radius, half-length."""
    half = model.geom_aabb[geom, 3:]
    axis = int(np.argmax(half))
    if shape(model, geom) != "mesh":
        return np.zeros(3), axis, half.min(), max(half[axis] - half.min(), 1e-6)
    # A mesh's frame is at its centre of mass. A thinner capsule reaches further into its ends.
    normals, offsets = hull_planes(model, model.geom_dataid[geom])
    radii, slopes = offsets.min() * np.linspace(0.3, 0.99, 12), normals[:, axis]
    ahead, behind = (
        ((offsets - radii[:, None]) / np.maximum(sign * slopes, 1e-9)).min(axis=1)
        for sign in (1, -1)
    )
    best = np.argmax(radii * (ahead + behind + radii))
    centre = np.eye(3)[axis] * (ahead - behind)[best] / 2
    return centre, axis, radii[best], (ahead + behind)[best] / 2


def mjx_problems(model: mujoco.MjModel) -> dict[str, str]:
    """Each kind of collision that MJX cannot compute, and the override that avoids it."""
    model = for_mjx(model)
    culprits: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for pair in collision_pairs(model):
        shapes = (shape(model, pair[0]), shape(model, pair[1]))
        faults = []
        if shapes in MJX_GAPS:
            faults.append(
                (f"{shapes[0]} cannot collide with {shapes[1]}", "robot.cylinders=capsules")
            )
        if {"mesh", "hfield"} & set(shapes) and np.any(model.geom_margin[list(pair)]):
            faults.append(("meshes and height fields cannot have a margin", "robot.margin=0"))
        if model.opt.cone and model.geom_condim[list(pair)].max() == 1:
            faults.append(("condim 1 does not work with an elliptic cone", "robot.cone=pyramidal"))
        for fault in faults:
            culprits[fault].update(dict.fromkeys(model.geom(geom).name for geom in pair))
    return {f"{cause} ({some(names)})": fix for (cause, fix), names in culprits.items()}


def mjx_pair_bytes(model: mujoco.MjModel, first: int, second: int) -> float:
    """MJX's memory per world for a pair of geoms, in bytes.

    MJX keeps Jacobian rows for every possible contact, and tests convex hulls by brute force.
    """
    shapes = shape(model, first), shape(model, second)
    contacts = min(CONTACTS.get(name, 4) for name in shapes) if shapes[0] != "hfield" else 4
    rows = contacts * 2 * max(1, int(model.geom_condim[[first, second]].max()) - 1)
    if (
        shapes[0] not in ("plane", "hfield")
        and model.geom_contype[[first, second]].max() >= BODY_BIT
    ):
        rows = 0  # only the deepest contacts get rows, and the floor's pairs allow for that many
    edges = [3 * _hull_vertices(model, geom) for geom in (first, second)]
    tests = edges[0] * edges[1] if all(edges) else 8 * max(edges)
    return 4 * (
        4 * rows * (model.nv + 8) + 40 * contacts + 3 * tests + 6000 * (shapes[0] == "hfield")
    )


def _hull_vertices(model: mujoco.MjModel, geom: int) -> int:
    if shape(model, geom) != "mesh":
        return 8 * (shape(model, geom) == "box")
    mesh = model.geom_dataid[geom]
    graph = model.mesh_graphadr[mesh]
    return int(model.mesh_graph[graph] if graph >= 0 else model.mesh_vertnum[mesh])
