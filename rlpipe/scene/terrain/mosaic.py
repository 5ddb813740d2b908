"""A terrain of tiles: one row along x for each level, and one column along y for each kind."""

import itertools

import numpy as np

from rlpipe.config.sections.terrain import Terrain
from rlpipe.config.targets import check_arguments, describe, import_target, tile_arguments
from rlpipe.errors import UserError
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.tiles import Patch, Tile, ring

PIT_M = 1.0  # the depth of a pit, under the lowest ground
BORDER_M = 2.0  # of level ground around the tiles, or a robot would avoid the outer ones
MAX_BOXES, MAX_POINTS = 5000, 2**24
OVERLAP_M = 5e-4  # boxes grow by this, or a ray could pass between two that meet


def tile_centres(config: Terrain) -> np.ndarray:
    """(kinds, levels, 2): the x and y in m of each tile's centre, from the terrain's centre."""
    x, y = (np.arange(n) - (n - 1) / 2 for n in (config.levels, len(config.tiles)))
    return config.side * np.stack(np.meshgrid(x, y), axis=-1)


def assemble(config: Terrain) -> Ground:
    """The ground of `terrain.tiles`. The world's origin is the centre of the first tile."""
    centres, rng = tile_centres(config), np.random.default_rng(config.seed)
    cells, counts = round(config.side / config.cell_m), np.array(centres.shape[1::-1])
    if cells**2 * counts.prod() > MAX_POINTS:
        raise UserError(
            f"The terrain has more than {MAX_POINTS:,} cells. Raise terrain.cell_m, or lower "
            "terrain.tile_m or terrain.levels."
        )
    tiles, boxes = {}, []
    for kind, level in itertools.product(*map(range, centres.shape[:2])):
        patch = Patch(config.side, config.cell_m, level / max(config.levels - 1, 1), rng)
        tiles[kind, level] = tile = _make(config, kind, patch)
        boxes.append(tile.boxes + np.append(np.repeat(centres[kind, level], 2), 0))
    solids = np.concatenate(boxes) + OVERLAP_M * np.array([-1, 1, -1, 1, 0])
    if config.solid and len(solids) > MAX_BOXES:
        raise UserError(
            f"The terrain has {len(solids):,} boxes, and the limit is {MAX_BOXES:,}. Lower "
            "terrain.levels or terrain.tile_m."
        )
    height_fields = [tile.heights for tile in tiles.values() if tile.heights is not None]
    bottom = (
        min([solids[:, 4].min(initial=0), *(heights.min() for heights in height_fields)]) - PIT_M
    )
    border = round(BORDER_M / config.cell_m)
    floor, half = np.array(bottom), counts * config.side / 2 + border * config.cell_m
    if height_fields:
        # The ramp down to the bottom lies inside the boxes along a tile's rim.
        pit = np.pad(np.full((cells - 2, cells - 2), bottom), 1, constant_values=-OVERLAP_M)
        grids = [pit if tile.heights is None else tile.heights for tile in tiles.values()]
        floor = np.block(
            [grids[i : i + config.levels] for i in range(0, len(grids), config.levels)]
        )
        floor, half = np.pad(floor, border), half - config.cell_m / 2
    else:
        inner, outer = (np.repeat(h, 2) * [-1, 1, -1, 1] for h in (counts * config.side / 2, half))
        solids = np.vstack([solids, ring(inner, outer, 0)])
    return Ground(np.zeros(2), half, floor, solids).shifted(np.append(-centres[0, 0], 0))


def _make(config: Terrain, kind: int, patch: Patch) -> Tile:
    """Call a tile's function, and check its result. The boxes come as an array (n, 5)."""
    key, term = f"terrain.tiles.{kind}", config.tiles[kind]
    function, arguments = import_target(key, term.target, term.source), tile_arguments(config, kind)
    check_arguments(key, term.target, function, arguments)
    try:
        heights, boxes = function(patch, **arguments)
        solids = np.array(boxes, float).reshape(len(boxes), 5)
        heights = None if heights is None else np.array(heights, float)
    except Exception as error:  # a user's function may fail in any way
        raise UserError(
            f"{key} ({term.name}) failed: {describe(error)}\nIt must return a "
            "rlpipe.scene.terrain.tiles.Tile."
        ) from None
    if fault := _fault(heights, solids, patch):
        raise UserError(f"{key} ({term.name}), at difficulty {patch.difficulty:.2g}: {fault}.")
    return Tile(heights, solids)  # type: ignore[arg-type]


def _fault(heights: np.ndarray | None, boxes: np.ndarray, patch: Patch) -> str | None:
    shape = (len(patch.axis),) * 2
    if heights is None and not len(boxes):
        return "it has neither heights nor boxes"
    if heights is not None and heights.shape != shape:
        return f"its heights have the shape {heights.shape}, and patch.axis asks for {shape}"
    if not (np.isfinite(boxes).all() and (heights is None or np.isfinite(heights).all())):
        return "it has a number that is not finite"
    if (boxes[:, [0, 2]] >= boxes[:, [1, 3]]).any():
        return "a box has no area. A box is (x_min, x_max, y_min, y_max, top)"
    if np.abs(boxes[:, :4]).max(initial=0) > patch.side / 2 + 1e-6:
        return f"a box reaches past the tile, which ends {patch.side / 2:g} m from its centre"
    return None
