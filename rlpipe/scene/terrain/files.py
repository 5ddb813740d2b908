"""A terrain from a user's file: a height map, or a mesh."""

from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.sections.terrain import HEIGHT_MAPS, MESHES, Terrain
from rlpipe.config.targets import describe
from rlpipe.errors import UserError
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.prisms import prisms_of

MAX_BYTES, MAX_SIDE, MAX_FACES = 500e6, 4096, 5_000_000
LEAST_M, MOST_M = 2, 1000  # the side of a terrain
SIDEWAYS = 3  # with so many times more area facing along y than along z, y is probably up


def read_ground(config: Terrain, changes: list[str]) -> Ground:
    """The ground in `terrain.path`. A mesh keeps its coordinates; a map is centred on zero."""
    file = Path(str(config.path)).expanduser()
    if not file.is_file():
        raise UserError(f"terrain.path: there is no file {file}.")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"terrain.path: {file} is over the limit of {MAX_BYTES / 1e6:.0f} MB.")
    if (suffix := file.suffix.lower()) not in (*HEIGHT_MAPS, *MESHES):
        raise UserError(
            f"terrain.path: {file.name} is neither a height map ({', '.join(HEIGHT_MAPS)}) nor a "
            f"mesh ({', '.join(MESHES)})."
        )
    try:
        content = _mesh(file) if suffix in MESHES else _heights(file, config)
    except UserError:
        raise
    except Exception as error:  # each format's reader has errors of its own
        cause = describe(error)
        raise UserError(f"terrain.path: cannot read {file}: {cause}. Save it again.") from None
    return _from_mesh(content, config, changes) if suffix in MESHES else _from_map(content, config)


def _heights(file: Path, config: Terrain) -> np.ndarray:
    """Heights [y, x] in m. An image is the view from above, so its first row has the largest y."""
    if file.suffix.lower() == ".npy":
        values = np.load(file, mmap_mode="r").squeeze()
        _require_grid(values.shape)
        return values.astype(float) * config.scale
    from PIL import Image

    with Image.open(file) as image:
        _require_grid(image.size)
        deep = image.mode.startswith("I")
        grey = np.asarray(image if deep else image.convert("L"), float)
    return grey[::-1] / (2**16 - 1 if deep else 2**8 - 1) * config.height_m


def _require_grid(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or not 2 <= min(shape) <= max(shape) <= MAX_SIDE:
        raise UserError(
            f"terrain.path: a height map is a grid with 2 to {MAX_SIDE} points a side, and this "
            f"one has the shape {shape}."
        )


def _from_map(heights: np.ndarray, config: Terrain) -> Ground:
    if missing := int(np.sum(~np.isfinite(heights))):
        raise UserError(f"terrain.path: {missing:,} of its heights are NaN or infinite. Fill them.")
    size = (np.array(heights.shape[::-1]) - 1) * config.cell_m
    _require_size(size, "terrain.cell_m, the distance between its points")
    if np.ptp(heights) > size.max():
        raise UserError(
            f"terrain.path: its heights span {np.ptp(heights):g} m, on a map {size.max():g} m "
            "across. If they are not in m, set terrain.scale, as in 0.001 for mm."
        )
    return Ground(np.zeros(2), size / 2, heights)


def _mesh(file: Path) -> Any:
    import trimesh

    mesh: Any = trimesh.load(file, file.suffix.lower()[1:], force="mesh", skip_materials=True)
    if not 0 < len(mesh.faces) <= MAX_FACES:
        raise UserError(
            f"terrain.path: {file.name} has {len(mesh.faces):,} faces, and must have 1 to "
            f"{MAX_FACES:,}. Mesh a point cloud first, and decimate a larger mesh."
        )
    return trimesh.Trimesh(mesh.vertices, mesh.faces)  # this joins vertices that textures split


def _from_mesh(mesh: Any, config: Terrain, changes: list[str]) -> Ground:
    facing = mesh.area_faces @ np.abs(mesh.face_normals)
    if config.up is None and facing[1] > SIDEWAYS * facing[2]:
        raise UserError(
            "terrain.path: most of its surface faces along y, as if y were up. Set terrain.up=y, "
            "or terrain.up=z to take it as it is."
        )
    turn = [[1, 0, 0], [0, 0, 1], [0, -1, 0]] if config.up == "y" else np.eye(3)
    mesh.vertices = config.scale * mesh.vertices @ turn
    _require_size(mesh.extents[:2], "terrain.scale, as in 0.001 for mm")
    tops, walls = prisms_of(mesh, config.max_faces, changes)
    low, high = mesh.bounds
    floor = np.array(tops[..., 2].min(initial=low[2]))
    return Ground((low + high)[:2] / 2, (high - low)[:2] / 2, floor, tops=tops, walls=walls)


def _require_size(size: np.ndarray, key: str) -> None:
    if not LEAST_M <= size.min() <= size.max() <= MOST_M:
        raise UserError(
            f"terrain.path: it measures {size[0]:g} m by {size[1]:g} m, and each side must be "
            f"{LEAST_M} to {MOST_M} m. Set {key}."
        )
