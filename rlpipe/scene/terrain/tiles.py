"""The shipped kinds of ground. Each is a function from a `Patch` to a `Tile`.

docs/terrain.md says how to write one. Lengths are in m, from the tile's centre.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PLATFORM_M = 0.6  # half the side of the level square in a tile's middle
RIM_M = 0.2  # the least width of the level border, by which neighbouring tiles join
Range = Sequence[float]


class Patch(NamedTuple):
    """The square that a tile fills."""

    side: float
    cell: float  # the spacing of `Tile.heights`
    difficulty: float  # from 0 at the lowest level to 1 at the highest
    rng: np.random.Generator

    @property
    def axis(self) -> np.ndarray:
        """The x, and also the y, of the points of `Tile.heights`."""
        cells = round(self.side / self.cell)
        return (np.arange(cells) + 0.5 - cells / 2) * self.cell

    def graded(self, value: float | Range) -> float:
        """Interpolate by the difficulty in a range [easiest, hardest], or from 0 to a number."""
        low, high = value if isinstance(value, Sequence) else (0, value)
        return low + self.difficulty * (high - low)


class Box(NamedTuple):
    """A block with vertical sides, which reaches down to the terrain's bottom."""

    x_min: float
    x_max: float
    y_min: float
    y_max: float
    top: float


class Tile(NamedTuple):
    """A square of ground, at height 0 along its rim. Where it has nothing, there is a pit."""

    heights: np.ndarray | None = None  # [y, x], at `Patch.axis`
    boxes: Sequence[Box] = ()


def flat(patch: Patch) -> Tile:
    """Level ground."""
    return Tile(boxes=[_square(patch.side / 2, 0)])


def slope(patch: Patch, max_slope: float, up: bool) -> Tile:
    """A hollow that leads `up` from the middle, or else a hill. `max_slope` is rise over run."""
    from_rim = np.abs(patch.axis).max() - np.maximum(_from_centre(patch), PLATFORM_M)
    return Tile((-1 if up else 1) * patch.graded(max_slope) * from_rim)


def bumps(patch: Patch, max_bump: float, spacing: float = 0.3) -> Tile:
    """Rough ground: random heights `spacing` apart, up to `max_bump` from trough to crest."""
    knots = (patch.axis - patch.axis[0]) / spacing
    coarse = patch.rng.uniform(-0.5, 0.5, (int(knots[-1]) + 2,) * 2)
    weights = np.maximum(0, 1 - np.abs(knots[:, None] - np.arange(len(coarse))))
    inside = (_from_centre(patch) > PLATFORM_M) & (_from_centre(patch) < patch.axis[-1] - 1e-9)
    return Tile(patch.graded(max_bump) * inside * (weights @ coarse @ weights.T))


def stairs(
    patch: Patch, rise: float | Range | None, tread: float | Range, max_step: float, up: bool
) -> Tile:
    """Four flights with vertical risers, which lead `up` from the middle, or else down.

    Each flight has a tread of its own within `tread`. A `rise` of None is up to `max_step`.
    """
    step, half = patch.graded(max_step if rise is None else rise), patch.side / 2
    low, high = np.broadcast_to(tread, 2)
    treads = low + (high - low) * (patch.rng.permutation(4) + patch.rng.random(4)) / 4
    count = 1 + int((half - RIM_M - PLATFORM_M) / high + 1e-6)
    if not step:
        return flat(patch)
    edges = [np.array([-1, 1, -1, 1]) * (PLATFORM_M + n * treads) for n in range(count)]
    edges.append(np.array([-half, half, -half, half]))
    tops = (-step if up else step) * np.arange(count, -1, -1)
    if not up:
        return Tile(boxes=[Box(*row) for row in np.column_stack([edges, tops])])
    rings = [
        ring(*pair, top) for pair, top in zip(itertools.pairwise(edges), tops[1:], strict=True)
    ]
    return Tile(boxes=[_square(PLATFORM_M, tops[0]), *itertools.chain(*rings)])


def boxes(patch: Patch, max_step: float, size: Range = (0.4, 1.0), per_m2: float = 0.7) -> Tile:
    """Boxes scattered on level ground, with sides within `size`, and up to `max_step` high."""
    count, height = round(per_m2 * patch.side**2), patch.graded(max_step)
    halves = patch.rng.uniform(size[0], size[1], (count, 2)) / 2
    centres = patch.rng.uniform(-1, 1, (count, 2)) * (patch.side / 2 - RIM_M - halves)
    tops = height * patch.rng.uniform(0.5, 1, count)
    kept = (np.abs(centres) - halves > PLATFORM_M).any(axis=1) & (tops > 0)
    corners = np.stack([centres - halves, centres + halves], axis=2).reshape(count, 4)
    return Tile(boxes=[*flat(patch).boxes, *(Box(*r) for r in np.c_[corners, tops][kept])])


def gaps(patch: Patch, width: float | Range, spacing: float = 1.0) -> Tile:
    """Trenches of a graded `width` around the middle, `spacing` apart."""
    gap, half = patch.graded(width), patch.side / 2
    if not gap:
        return flat(patch)
    starts = np.arange(PLATFORM_M, half - RIM_M - gap, spacing)
    ends = [*starts[1:], half]
    rings = [
        ring(_square(start + gap, 0)[:4], _square(end, 0)[:4], 0)
        for start, end in zip(starts, ends, strict=True)
    ]
    return Tile(boxes=[_square(PLATFORM_M, 0), *itertools.chain(*rings)])


def stepping_stones(patch: Patch, width: float | Range, spacing: float = 0.6) -> Tile:
    """Square stones over a pit, about `spacing` apart, with gaps of a graded `width`."""
    gap, half = patch.graded(width), patch.side / 2
    if not gap:
        return flat(patch)
    reach = half - RIM_M
    lines = np.linspace(-reach, reach, 1 + round(2 * reach / spacing))
    spans = [(start + gap / 2, end - gap / 2) for start, end in itertools.pairwise(lines)]
    stones = [Box(*x, *y, 0) for x, y in itertools.product(spans, spans)]
    rim = ring(_square(reach, 0)[:4], _square(half, 0)[:4], 0)
    outside = [stone for stone in stones if np.abs(stone).max() > PLATFORM_M]
    return Tile(boxes=[_square(PLATFORM_M, 0), *outside, *rim])


def _from_centre(patch: Patch) -> np.ndarray:
    return np.maximum.outer(np.abs(patch.axis), np.abs(patch.axis))


def _square(half: float, top: float) -> Box:
    return Box(-half, half, -half, half, top)


def ring(inner: Range | np.ndarray, outer: Range | np.ndarray, top: float) -> list[Box]:
    """Four boxes that fill the space between two rectangles (x_min, x_max, y_min, y_max)."""
    (x0, x1, y0, y1), (far_x0, far_x1, far_y0, far_y1) = inner, outer
    return [
        Box(far_x0, x0, far_y0, far_y1, top),
        Box(x1, far_x1, far_y0, far_y1, top),
        Box(x0, x1, far_y0, y0, top),
        Box(x0, x1, y1, far_y1, top),
    ]
