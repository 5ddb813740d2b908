"""A model's geoms and a task's markers, as objects of a viser scene."""

from typing import Any

import mujoco
import numpy as np

from rlpipe.config.sections.task import MarkerTerm
from rlpipe.render.overlay import Ghost
from rlpipe.robots.geometry import Geom, mesh_vertices

FLOOR_M, FLOOR_JUMP_M = 100, 10  # the side of a floor's grid, and the steps in which it moves
DEFAULT_RGBA = (0.5, 0.5, 0.5, 1)  # any other `rgba` of a geom overrides its material's


def add_marker(server: Any, name: str, marker: np.ndarray, style: MarkerTerm) -> Any:
    """Add an arrow, a disc or a point, according to the marker's size."""
    name, colour = f"/world/marker_{name}", _colour(style.rgba)
    if marker.size == 6:
        sizes = {"shaft_radius": 0.5, "head_radius": 1.4, "head_length": 3.5}
        sizes = {key: factor * style.size for key, factor in sizes.items()}
        return server.scene.add_arrows(name, np.array([[[0, 0, 0], [0, 0, 1e-3]]]), colour, **sizes)
    if marker.size == 4:
        return server.scene.add_cylinder(name, 0.01, 0.004, colour)
    return server.scene.add_icosphere(name, style.size, colour)


def move_marker(handle: Any, marker: np.ndarray) -> None:
    """Move a marker. An arrow's points are relative, since the page applies shapes late."""
    handle.position = marker.ravel()[:3]
    if marker.size == 6:
        handle.points, handle.visible = (marker - marker[0])[None], bool(np.ptp(marker, 0).any())
    elif marker.size == 4:
        handle.radius = max(float(marker[3]), 0.01)


def add_ghost(server: Any, name: str, ghost: Ghost, style: MarkerTerm) -> dict[int, Any]:
    """Add a translucent copy of the robot for a qpos marker. Returns its frames by body id."""
    model, root = ghost.model, f"/world/marker_{name}"
    server.scene.add_frame(root, show_axes=False, position=ghost.shift)
    geoms = [geom for geom in sorted(ghost.geoms) if model.geom_group[geom] < 3]
    bodies = sorted(set(model.geom_bodyid[geoms].tolist()))
    frames = {body: server.scene.add_frame(f"{root}/{body}", show_axes=False) for body in bodies}
    for geom in geoms:
        _add_geom(server, root, model, geom, style.rgba)
    return frames


def move_bodies(frames: dict[int, Any], data: mujoco.MjData) -> None:
    """Move the frames from `add_bodies` or `add_ghost` to the pose in `data`."""
    for body, handle in frames.items():
        handle.position, handle.wxyz = data.xpos[body].copy(), data.xquat[body].copy()


def add_bodies(server: Any, model: mujoco.MjModel) -> dict[int, Any]:
    """Add a frame with the visual geoms for each body. Returns the frames by body id."""
    frames = {b: server.scene.add_frame(f"/world/{b}", show_axes=False) for b in range(model.nbody)}
    for geom in np.flatnonzero(model.geom_group < 3).tolist():
        material, rgba = model.geom_matid[geom], model.geom_rgba[geom]
        if material >= 0 and tuple(rgba) == DEFAULT_RGBA:
            rgba = model.mat_rgba[material]
        if rgba[3] > 0 and model.geom_type[geom] != int(Geom.mjGEOM_PLANE):
            _add_geom(server, "/world", model, geom, rgba)
    return frames


def _add_geom(server: Any, root: str, model: mujoco.MjModel, geom: int, rgba: Any) -> None:
    server.scene.add_mesh_simple(
        f"{root}/{model.geom_bodyid[geom]}/{geom}",
        *_triangles(model, geom),
        color=_colour(rgba),
        opacity=float(rgba[3]) if rgba[3] < 1 else None,
        position=model.geom_pos[geom],
        wxyz=model.geom_quat[geom],
    )


def _colour(rgba: Any) -> tuple[int, ...]:
    return tuple(int(255 * channel) for channel in rgba[:3])


def add_floors(server: Any, model: mujoco.MjModel) -> list[Any]:
    """Add a grid for each plane. Returns the horizontal ones, for `move_floors`."""
    grids = {
        geom: server.scene.add_grid(
            f"/world/{model.geom_bodyid[geom]}/{geom}",
            *(FLOOR_M, FLOOR_M),
            position=model.geom_pos[geom],
            wxyz=model.geom_quat[geom],
        )
        for geom in np.flatnonzero(model.geom_type == int(Geom.mjGEOM_PLANE)).tolist()
        if model.geom_group[geom] < 3
    }
    return [grid for geom, grid in grids.items() if not model.geom_quat[geom, 1:].any()]


def move_floors(grids: list[Any], robot: np.ndarray) -> None:
    """Keep the grids under the robot, in whole steps so that their lines seem fixed."""
    for grid in grids:
        grid.position = (*(np.round(robot[:2] / FLOOR_JUMP_M) * FLOOR_JUMP_M), grid.position[2])


def _triangles(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """A geom's vertices (n, 3) in its own frame, and its triangles (m, 3)."""
    from trimesh import creation

    kind, size, asset = int(model.geom_type[geom]), model.geom_size[geom], model.geom_dataid[geom]
    if kind == int(Geom.mjGEOM_MESH):
        faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
        return mesh_vertices(model, asset), faces
    if kind == int(Geom.mjGEOM_HFIELD):
        field = model.hfield(asset)
        rows, columns = field.data.shape
        x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
        corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
        faces = corner + np.array([0, 1, columns + 1, 0, columns + 1, columns])
        return np.dstack([x, y, field.data]).reshape(-1, 3) * field.size[:3], faces.reshape(-1, 3)
    if kind == int(Geom.mjGEOM_BOX):
        mesh = creation.box(2 * size)
    elif kind == int(Geom.mjGEOM_CAPSULE):
        mesh = creation.capsule(2 * size[1], size[0], count=[16, 16])
    elif kind == int(Geom.mjGEOM_CYLINDER):
        mesh = creation.cylinder(size[0], 2 * size[1])
    else:
        mesh = creation.icosphere(2).apply_scale(np.where(size > 0, size, size[0]))
    return mesh.vertices, mesh.faces
