"""Concave meshes: their true mass, and convex pieces that collide in their place.

MuJoCo collides a mesh as its convex hull, which would put a lid on a cup and fill a hole.
"""

from typing import Any

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.load import source

CONVEX = 0.97  # a mesh that fills this share of its hull collides as that hull
CONCAVITY = 0.03  # that CoACD may leave in a piece, as a share of half the mesh's longest side
MAX_PIECES, PIECE_VERTICES, MAX_FACES = 64, 32, 200_000


def weigh_exactly(spec: mujoco.MjSpec, body: mujoco.MjsBody, changes: list[str]) -> None:
    """Compute the mass of the closed meshes under `body` from their exact volume."""
    model, legacy = source.compile_spec(spec), mujoco.mjtMeshInertia.mjMESH_INERTIA_LEGACY
    for name in dict.fromkeys(geom.meshname for geom in _mesh_geoms(body)):
        if spec.mesh(name).inertia != legacy:
            continue
        if _surface(model, name).is_volume:
            spec.mesh(name).inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT
        elif not any(part.explicitinertial for part in (body, *body.find_all("body"))):
            changes.append(
                f"The mesh '{name}' is not closed, or has flipped faces, so its volume is an "
                f"estimate. State its mass with task.scene.{body.name}.mass."
            )


def decompose(spec: mujoco.MjSpec, body: mujoco.MjsBody, changes: list[str]) -> None:
    """Replace each concave mesh collider under `body` by convex pieces. Visuals and mass stay."""
    model, pieces = source.compile_spec(spec), {}
    for geom in (g for g in _mesh_geoms(body) if g.contype or g.conaffinity):
        if geom.meshname not in pieces:
            pieces[geom.meshname] = _add_pieces(spec, model, geom.meshname, body.name, changes)
        compiled = model.geom(geom.name)
        for number, mesh in enumerate(pieces[geom.meshname]):
            piece = geom.parent.add_geom(name=f"{geom.name}_piece{number}", mass=0, group=3)
            piece.type, piece.meshname, piece.material = geom.type, mesh, ""
            piece.pos, piece.quat = compiled.pos, compiled.quat
            geometry.copy_contact_settings(geom, piece)
        if pieces[geom.meshname]:
            geom.contype = geom.conaffinity = 0


def _add_pieces(
    spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, entity: str, changes: list[str]
) -> list[str]:
    """Add a mesh's convex pieces as meshes in its compiled frame. A convex mesh gets none."""
    surface = _surface(model, name)
    if abs(surface.volume) >= CONVEX * surface.convex_hull.volume:
        return []
    if len(surface.faces) > MAX_FACES:
        raise UserError(
            f"task.scene.{entity}: the concave mesh '{name}' has {len(surface.faces):,} faces, and "
            f"the limit is {MAX_FACES:,}. Decimate it, or set task.scene.{entity}.convex=true."
        )
    import coacd

    coacd.set_log_level("off")
    found = coacd.run_coacd(
        coacd.Mesh(surface.vertices, surface.faces),
        threshold=CONCAVITY,
        max_convex_hull=MAX_PIECES,
        resolution=1000,  # this and the smaller search take seconds, and the defaults a minute
        mcts_nodes=10,
        mcts_iterations=30,
        mcts_max_depth=2,
        seed=0,
    )
    names = [f"{name}_piece{number}" for number in range(len(found))]
    for piece, (vertices, _) in zip(names, found, strict=True):
        mesh = spec.add_mesh(name=piece, uservert=vertices.ravel(), maxhullvert=PIECE_VERTICES)
        mesh.scale, mesh.inertia = [1, 1, 1], mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    changes.append(
        f"The concave mesh '{name}' collides as {len(names)} convex pieces "
        f"(task.scene.{entity}.convex=true takes its hull)."
    )
    return names


def _mesh_geoms(body: mujoco.MjsBody) -> list[mujoco.MjsGeom]:
    return [geom for geom in body.find_all("geom") if geom.type == geometry.Geom.mjGEOM_MESH]


def _surface(model: mujoco.MjModel, name: str) -> Any:
    """A compiled mesh as a Trimesh, in its own frame."""
    import trimesh

    mesh = model.mesh(name)
    faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
    return trimesh.Trimesh(np.array(geometry.mesh_vertices(model, mesh.id), float), faces.copy())
