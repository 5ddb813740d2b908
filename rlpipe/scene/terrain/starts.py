"""The places on a terrain where a robot can be set down."""

import numpy as np

from rlpipe.config.sections.terrain import Terrain
from rlpipe.errors import UserError
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.mosaic import tile_centres

STARTS, TRIALS = 64, 1024  # on each tile
MARGIN_M = 1.0  # from the edge of the map
STEEPEST, ROUGHEST = 0.85, 0.8  # a start's slope, and its roughness in standing heights
_SQUARE = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 2), axis=-1).reshape(-1, 2)
DISC = _SQUARE[np.linalg.norm(_SQUARE, axis=1) <= 1]


def find_starts(ground: Ground, config: Terrain, radius: float, height: float) -> np.ndarray:
    """(kinds, levels, STARTS, 5): x, y, z and the slope along x and y of a plane to stand on.

    The plane clears the ground within `radius`. A tile's first start is the one nearest to its
    centre. A terrain from a file is one tile. `height` is the robot's standing height, in m.
    """
    rng, room = np.random.default_rng(0), np.maximum(ground.half - MARGIN_M, 0)
    centres = tile_centres(config) if config.tiles else np.zeros((1, 1, 2))
    reach, count = (config.side / 2, TRIALS // 4) if config.tiles else (room, TRIALS)
    starts = np.zeros((*centres.shape[:2], STARTS, 5))
    for tile in np.ndindex(centres.shape[:2]):
        offsets = np.vstack([np.zeros(2), reach * rng.uniform(-1, 1, (count, 2))])
        xy = ground.centre + np.clip(centres[tile] + offsets, -room, room)
        planes, roughness = _fit(ground, xy, radius, height)
        (usable,) = np.nonzero((roughness < ROUGHEST * height) & (_slope(planes) < STEEPEST))
        if not len(usable):
            where = f"terrain.tiles.{tile[0]}, level {tile[1]}" if config.tiles else "terrain.path"
            raise UserError(
                f"{where}: there is no place to stand. The robot needs {2 * radius:.1f} m "
                f"without a pit, a roof or a step over {ROUGHEST * height:.2f} m. Check its units."
            )
        nearest = usable[np.linalg.norm(offsets[usable], axis=1).argmin()]
        starts[tile] = planes[np.resize([nearest, *usable], STARTS)]
    return starts


def find_origin(ground: Ground, height: float) -> np.ndarray:
    """The point (3,) that becomes the world's origin: the level spot nearest to x = y = 0."""
    room = np.maximum(ground.half - MARGIN_M, 0)
    draws = ground.centre + room * np.random.default_rng(0).uniform(-1, 1, (TRIALS, 2))
    xy, radius = np.vstack([np.zeros(2), draws]), min(1.5 * height, 0.5)
    planes, roughness = _fit(ground, xy, radius, height)
    uneven = np.nan_to_num(roughness + 2 * radius * _slope(planes), nan=np.inf)
    level = uneven <= max(2 * uneven.min(), 0.01)
    best = np.where(level, np.linalg.norm(xy, axis=1), np.inf).argmin()
    return np.append(xy[best], _underfoot(ground, xy[best], height))


def _underfoot(ground: Ground, xy: np.ndarray, height: float) -> np.ndarray:
    """The lowest surface with room above it, or NaN where there is none."""
    surface = ground.height(xy, (lowest := ground.lowest(xy)) + 2 * height)
    roofed = ground.height(xy, surface + 2 * height) > surface
    return np.where(np.isnan(lowest) | roofed, np.nan, surface)


def _fit(
    ground: Ground, xy: np.ndarray, radius: float, height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a plane over the disc around each point. Returns planes (n, 5) and roughness (n,).

    A plane is as in `find_starts`. The roughness is the range of the ground's heights about it, in
    m.
    """
    heights = _underfoot(ground, xy[:, None] + radius * DISC, height)
    slopes = heights @ DISC / np.sum(DISC**2, axis=0) / radius
    about = heights - radius * slopes @ DISC.T
    return np.column_stack([xy, about.max(axis=1), slopes]), np.ptp(about, axis=1)


def _slope(planes: np.ndarray) -> np.ndarray:
    return np.linalg.norm(planes[:, 3:], axis=1)
