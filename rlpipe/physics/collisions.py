"""Which geoms can meet, and what MJX makes of each pair."""

import itertools
from collections import defaultdict

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.names import some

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


def shape(model: mujoco.MjModel, geom: int) -> str:
    """A geom's type, as MJCF spells it."""
    return mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()


def collision_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's filters, each ordered by shape."""
    pairs = set(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    excluded = set(model.exclude_signature.tolist())
    weld = model.body_weldid
    parent = weld[model.body_parentid[weld]]
    contype, affinity = model.geom_contype, model.geom_conaffinity
    for first, second in itertools.combinations(geometry.all_colliders(model), 2):
        a, b = int(model.geom_bodyid[first]), int(model.geom_bodyid[second])
        related = weld[a] and weld[b] and (weld[a] == parent[b] or weld[b] == parent[a])
        allowed = contype[first] & affinity[second] or contype[second] & affinity[first]
        if allowed and weld[a] != weld[b] and not related and (a << 16) + b not in excluded:
            pairs.add((first, second))
    return sorted({(b, a) if model.geom_type[a] > model.geom_type[b] else (a, b) for a, b in pairs})


def mjx_problems(model: mujoco.MjModel) -> dict[str, str]:
    """Each kind of collision that MJX cannot compute, and the override that avoids it."""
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
    """MJX keeps rows of the Jacobian for every possible contact, and tests hulls by brute force."""
    shapes = shape(model, first), shape(model, second)
    contacts = min(CONTACTS.get(name, 4) for name in shapes) if shapes[0] != "hfield" else 4
    rows = contacts * 2 * max(1, int(model.geom_condim[[first, second]].max()) - 1)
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
