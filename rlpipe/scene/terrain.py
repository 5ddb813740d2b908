"""Rough ground: a grid of square tiles, with one row per level and one column per kind."""

import tempfile
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.schema import Terrain
from rlpipe.robots.description import Description
from rlpipe.robots.geometry import Geom
from rlpipe.robots.load.source import compile_spec
from rlpipe.robots.stage import find_floor
from rlpipe.scene import store

KINDS = ("hill", "bumps", "stairs_up", "blocks", "hollow", "stairs_down")
PLATFORM_M = 0.6  # half the side of the flat square on which a robot starts
TREAD_M = 0.4
REMARK = "The floor is rough ground"


def heights(config: Terrain) -> np.ndarray:
    """Heights in m, indexed [y, x]. Levels run along x and kinds along y."""
    rng = np.random.default_rng(config.seed)
    return np.block(
        [
            [
                _tile(kind, level / (config.levels - 1), config, rng)
                for level in range(config.levels)
            ]
            for kind in KINDS
        ]
    )


def _tile(kind: str, difficulty: float, config: Terrain, rng: np.random.Generator) -> np.ndarray:
    """One tile's heights in m. They are zero along its rim, so that neighbouring tiles join."""
    cells = round(config.tile_m / config.cell_m)
    axis = np.abs(np.arange(cells) + 0.5 - cells / 2) * config.cell_m
    from_centre = np.maximum(axis[:, None], axis[None, :])
    from_rim = axis.max() - np.maximum(from_centre, PLATFORM_M)
    sign = -1 if kind in ("hollow", "stairs_up") else 1
    if kind in ("hill", "hollow"):
        return sign * difficulty * config.max_slope * from_rim
    if kind.startswith("stairs"):
        return sign * difficulty * config.max_step * np.floor(from_rim / TREAD_M + 1e-6)
    patch = max(1, round((0.3 if kind == "bumps" else 0.6) / config.cell_m))
    coarse = rng.uniform(-0.5, 0.5, (cells // patch + 2,) * 2)
    if kind == "blocks":
        relief = config.max_step * np.kron(coarse, np.ones((patch, patch)))[:cells, :cells]
    else:
        weights = np.maximum(
            0, 1 - np.abs(np.arange(cells)[:, None] / patch - np.arange(len(coarse)))
        )
        relief = config.max_bump * weights @ coarse @ weights.T
    return difficulty * relief * (from_centre > PLATFORM_M) * (from_rim > 0)


def lay_terrain(spec: mujoco.MjSpec, config: Terrain, scratch: Path, changes: list[str]) -> None:
    """Turn the floor into a height field. The world's origin is the centre of a flat tile."""
    grid = heights(config)
    file = scratch / "terrain.bin"
    file.write_bytes(np.array(grid.shape, "<i4").tobytes() + grid.astype("<f4").tobytes())
    half_y, half_x = (np.array(grid.shape) - 1) * config.cell_m / 2
    size = [half_x, half_y, max(np.ptp(grid), 1e-3), 0.5]
    spec.add_hfield(name="terrain", file=str(file), size=size)
    floor = find_floor(spec)
    assert floor is not None
    side = grid.shape[0] // len(KINDS) * config.cell_m
    floor.type, floor.hfieldname = Geom.mjGEOM_HFIELD, "terrain"
    floor.pos = [side * (config.levels - 1) / 2, side / 2, floor.pos[2] + grid.min()]
    changes.append(f"{REMARK} in {config.levels} levels (terrain=rough).")


def change_terrain(model: Path, config: Terrain, folder: Path) -> Description:
    """Copy the stored `model` into `folder` with another terrain, without its source file."""
    spec, description = store.load_movable(model), store.load_description(model)
    changes = [change for change in description.changes if not change.startswith(REMARK)]
    if changes != description.changes:
        _flatten(spec)
    description.changes = changes
    with tempfile.TemporaryDirectory() as scratch:
        if config.kind == "rough":
            lay_terrain(spec, config, Path(scratch), description.changes)
        store.save(spec, description, folder, store.stored_clip(model))
    return description


def _flatten(spec: mujoco.MjSpec) -> None:
    """Undo `lay_terrain`. The grid's corner is at the height of the floor that it replaced."""
    field = compile_spec(spec).hfield("terrain")
    (floor,) = (geom for geom in spec.geoms if geom.hfieldname == "terrain")
    floor.type, floor.hfieldname, floor.size = Geom.mjGEOM_PLANE, "", [0, 0, 0.5]
    floor.pos = [0, 0, floor.pos[2] + field.size[2] * field.data[0, 0]]
    spec.delete(spec.hfield("terrain"))
