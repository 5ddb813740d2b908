"""A mesh as one convex prism for each face, since MuJoCo would collide the whole as its hull.

A face that looks up is extended straight down to the next surface, so that a step is solid and
there is room under a table. Any other face gets a thin backing.
"""

from typing import Any

import mujoco
import numpy as np

THINNEST_M, BACKING_M = 0.005, 0.02
FOOTING_M = 0.2  # how far the prisms of an open surface reach under its lowest point
SLIVER_M = 5e-4  # a narrower face is left out
INSET = 0.02  # of the way from a corner to the face's centre, where its depth is measured


def prisms_of(mesh: Any, max_faces: int, changes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The prisms (n, 6, 3) of a Trimesh's faces that look up, and those of the others."""
    _orient(mesh)
    if len(mesh.faces) > max_faces:
        mesh = _decimated(mesh, max_faces, changes)
    faces, normals = np.array(mesh.triangles), np.array(mesh.face_normals)
    up = (normals[:, 2] > 0) & (_width(faces * [1, 1, 0]) > SLIVER_M)
    underneath = (faces[..., 2] < mesh.bounds[0, 2] + SLIVER_M).all(axis=1)
    other = ~up & ~underneath & (_width(faces) > SLIVER_M)
    inward = np.where(up[:, None], [0, 0, -1], -normals)
    centres = faces.mean(axis=1, keepdims=True)
    points = np.concatenate([faces + INSET * (centres - faces), centres], axis=1)
    depths = _distances(mesh, points + SLIVER_M * inward[:, None], inward[:, None]) + SLIVER_M
    depths = np.minimum(depths, points[..., 2] - mesh.bounds[0, 2] + FOOTING_M)
    even = np.abs(depths[:, :3].mean(axis=1) - depths[:, 3]) < THINNEST_M  # the underside is plane
    depths = np.where((even & up)[:, None], depths[:, :3], depths.min(axis=1, keepdims=True))
    depths = np.clip(depths, THINNEST_M, np.where(up, np.inf, BACKING_M)[:, None])
    prisms = np.concatenate([faces, faces + depths[..., None] * inward[:, None]], axis=1)
    return prisms[up], prisms[other]


def _orient(mesh: Any) -> None:
    """Turn a closed mesh's faces outwards, and an open one over if it mostly looks down."""
    if mesh.is_watertight or not mesh.is_winding_consistent:
        mesh.fix_normals(multibody=True)
    upward = mesh.area_faces * mesh.face_normals[:, 2]
    if upward.sum() < -0.5 * np.abs(upward).sum():
        mesh.invert()


def _decimated(mesh: Any, count: int, changes: list[str]) -> Any:
    """The mesh with about `count` faces. How far that moves its surface is added to `changes`."""
    coarse = mesh.simplify_quadric_decimation(face_count=count)
    chosen = np.random.default_rng(0).choice(len(mesh.faces), 500, p=mesh.area_faces / mesh.area)
    points, normals = mesh.triangles_center[chosen], mesh.face_normals[chosen]
    gaps = np.minimum(*(_distances(coarse, points - 1e-4 * n, n) for n in (normals, -normals)))
    changes.append(
        f"The terrain's mesh was decimated from {len(mesh.faces):,} to {len(coarse.faces):,} faces "
        f"(terrain.max_faces). 95% of it moved by less than {1e3 * np.sort(gaps)[474]:.1f} mm."
    )
    return coarse


def _width(faces: np.ndarray) -> np.ndarray:
    """Each triangle's least altitude."""
    edges = faces - np.roll(faces, 1, axis=1)
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    return areas / np.maximum(np.linalg.norm(edges, axis=2).max(axis=1), 1e-12)


def _distances(mesh: Any, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How far rays from points (..., 3) travel to the mesh. A miss is infinite."""
    spec = mujoco.MjSpec()
    vertices = np.vstack([mesh.vertices, mesh.vertices[0] + np.eye(3)])  # MuJoCo asks for four
    shape = spec.add_mesh(name="mesh", uservert=vertices.ravel(), userface=mesh.faces.ravel())
    shape.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    geom = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
    geom.contype = geom.conaffinity = 0
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    rays = np.stack(np.broadcast_arrays(points, directions), axis=-2).reshape(-1, 2, 3)
    found = np.array([mujoco.mj_rayMesh(model, data, 0, *ray) for ray in rays])
    return np.where(found < 0, np.inf, found).reshape(points.shape[:-1])
