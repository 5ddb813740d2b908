"""A terrain's shape, and its height at any point in constant time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

MISS = -np.inf
CRACK_M = 2e-4  # scene.xml rounds its numbers, so faces that met may be this far apart
MOST_CELLS = 2**18
Array = Any  # NumPy's or JAX's


@dataclass(frozen=True, eq=False)
class Ground:
    """A floor, which is level or a height field, and the solids on it. All in m, world frame."""

    centre: np.ndarray  # (2,), of the map
    half: np.ndarray  # (2,): how far it reaches along x and y
    floor: np.ndarray  # heights [y, x] from edge to edge of the map, or a single one
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))  # rows like a `tiles.Box`
    # A mesh's faces as prisms (n, 6, 3): the face's corners, and the points behind them.
    tops: np.ndarray = field(default_factory=lambda: np.zeros((0, 6, 3)))  # those that face up
    walls: np.ndarray = field(default_factory=lambda: np.zeros((0, 6, 3)))

    def height(self, xy: Array, below: Array = np.inf, xp: Any = np) -> Array:
        """The ground's height in m at points (..., 2). `xp` is numpy or jax.numpy.

        Overhangs of a mesh, such as a table, are ignored if their underside is higher than `below`.
        """
        height = self._floor_height(xy, xp)
        if len(self.boxes):
            x0, x1, y0, y1, top = self._box_grid.near(xy, xp)
            x, y = xy[..., :1], xy[..., 1:]
            over = (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)
            height = xp.maximum(height, xp.where(over, top, MISS).max(axis=-1))
        if len(self.tops):
            over, top, underside = self._faces_over(xy, xp)
            over &= underside <= xp.asarray(below)[..., None]
            height = xp.maximum(height, xp.where(over, top, MISS).max(axis=-1))
        return height

    def lowest(self, xy: np.ndarray) -> np.ndarray:
        """The height of the lowest surface at points (..., 2), or NaN in a pit or off a mesh."""
        if len(self.tops):
            over, top, _ = self._faces_over(xy, np)
            return np.where(over.any(axis=-1), np.where(over, top, np.inf).min(axis=-1), np.nan)
        height = self.height(xy)
        in_pit = len(self.boxes) > 0 and height < self.floor.min() + CRACK_M
        return np.where(in_pit | (np.abs(xy - self.centre) > self.half).any(-1), np.nan, height)

    def shifted(self, offset: np.ndarray) -> "Ground":
        """This ground, moved by (x, y, z)."""
        return replace(
            self,
            centre=self.centre + offset[:2],
            floor=self.floor + offset[2],
            boxes=self.boxes + offset[[0, 0, 1, 1, 2]],
            tops=self.tops + offset,
            walls=self.walls + offset,
        )

    def as_height_field(self, cell: float) -> "Ground":
        """This ground sampled about every `cell` m, which turns each riser into a ramp."""
        counts = self.floor.shape[::-1] or np.round(2 * self.half / cell).astype(int) + 1
        axes = (np.linspace(-h, h, n) for h, n in zip(self.half - CRACK_M, counts, strict=True))
        xy = self.centre + np.stack(np.meshgrid(*axes), axis=-1)
        below = np.nan_to_num(self.lowest(xy), nan=np.inf) + cell
        return Ground(self.centre, self.half, self.height(xy, below))

    def _floor_height(self, xy: Array, xp: Any) -> Array:
        if not self.floor.ndim:
            return xp.full(xy.shape[:-1], self.floor, xy.dtype)
        return field_height(self.floor, (xy - self.centre) / self.half, xp)

    def _faces_over(self, xy: Array, xp: Any) -> tuple[Array, Array, Array]:
        """For the faces near each point: whether they cover it, their height and underside."""
        x0, y0, low, high, *planes = self._face_grid.near(xy, xp)
        x, y = xy[..., :1] - x0, xy[..., 1:] - y0
        *edges, top, underside = (
            a * x + b * y + c for a, b, c in zip(*(planes[i::3] for i in range(3)), strict=True)
        )
        over = xp.minimum(xp.minimum(edges[0], edges[1]), edges[2]) >= -CRACK_M
        return over, xp.clip(top, low, high), underside

    @cached_property
    def _box_grid(self) -> "Grid":
        corners = self.boxes[:, :4].reshape(-1, 2, 2)
        return Grid.of(self.boxes, corners[..., 0], corners[..., 1], hiding=self.boxes[:, 4])

    @cached_property
    def _face_grid(self) -> "Grid":
        """Each face's first corner and range of heights, and five planes (a, b, c) from there.

        The planes give the distance inside each edge, and the heights of the top and underside.
        """
        xy, z = self.tops[:, :3, :2], self.tops[:, :, 2]
        corners = np.dstack([xy - xy[:, :1], np.ones((len(xy), 3))])
        shares = np.linalg.inv(corners).swapaxes(1, 2)  # of each corner in a point
        edges = shares / np.linalg.norm(shares[..., :2], axis=2, keepdims=True)
        planes = np.concatenate([edges, z.reshape(-1, 2, 3) @ shares], axis=1).reshape(-1, 15)
        rows = np.column_stack([xy[:, 0], z[:, :3].min(1), z[:, :3].max(1), planes])
        return Grid.of(rows, xy.min(axis=1) - CRACK_M, xy.max(axis=1) + CRACK_M)


def field_height(heights: np.ndarray, place: Array, xp: Any) -> Array:
    """A height field [y, x] at places (..., 2) within ±1, with MuJoCo's two triangles a cell."""
    grid, last = xp.asarray(heights), np.array(heights.shape[::-1]) - 1
    cells = xp.clip((place + 1) / 2, 0, 1) * last
    corner = xp.minimum(cells.astype(int), last - 1)
    (column, row), (x, y) = (xp.moveaxis(part, -1, 0) for part in (corner, cells - corner))
    first, third = grid[row, column], grid[row + 1, column + 1]
    second = xp.where(x > y, grid[row, column + 1], grid[row + 1, column])
    return first + (second - first) * xp.maximum(x, y) + (third - second) * xp.minimum(x, y)


class Grid(NamedTuple):
    """Shapes sorted into square cells, so that a point is tested against only a few."""

    rows: np.ndarray  # (shapes, columns): the parameters of each shape
    members: np.ndarray  # [x, y, k]: the indices of each cell's shapes, padded with 0
    corner: np.ndarray
    cell: float

    @classmethod
    def of(
        cls, rows: np.ndarray, low: np.ndarray, high: np.ndarray, hiding: np.ndarray | None = None
    ) -> "Grid":
        """Index shapes by their bounds `low` and `high` (n, 2).

        With the shapes' heights as `hiding`, a cell that a shape covers fully omits all lower ones.
        """
        corner, extent = low.min(axis=0), high.max(axis=0) - low.min(axis=0)
        cell = max(0.05, float(np.sqrt(extent.prod() / MOST_CELLS)))
        counts = (extent / cell).astype(int) + 1
        members = np.zeros((*counts, 4), np.int16 if len(rows) <= 2**15 else np.int32)
        filled, closed = np.zeros(counts, int), np.zeros(counts, bool)
        for shape in np.argsort(-hiding) if hiding is not None else range(len(rows)):
            (x0, y0), (x1, y1) = ((ends[shape] - corner) / cell for ends in (low, high))
            x, y = np.nonzero(~closed[int(x0) : int(x1) + 1, int(y0) : int(y1) + 1])
            x, y = x + int(x0), y + int(y0)
            if filled[x, y].max(initial=0) == members.shape[2]:
                members = np.dstack([members, np.zeros_like(members)])
            members[x, y, filled[x, y]] = shape
            filled[x, y] += 1
            if hiding is not None:
                closed[int(x0) + 1 : int(x1), int(y0) + 1 : int(y1)] = True
        return cls(rows, members[..., : filled.max()], corner, cell)

    def near(self, xy: Array, xp: Any) -> Array:
        """(columns, ..., k): the `rows` of the k shapes in the cell of each point (..., 2)."""
        last = np.array(self.members.shape[:2]) - 1
        cells = xp.clip((xy - self.corner) / self.cell, 0, last).astype(int)
        members = xp.asarray(self.members)[cells[..., 0], cells[..., 1]]
        return xp.moveaxis(xp.asarray(self.rows)[members], -1, 0)
