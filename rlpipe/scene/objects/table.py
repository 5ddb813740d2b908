"""The table at which an arm works: a bench of the arm's own file, or else one that is added."""

from dataclasses import dataclass

import mujoco
import numpy as np

from rlpipe.robots import geometry, stage
from rlpipe.robots.description import Workspace
from rlpipe.robots.draft import Draft
from rlpipe.robots.geometry import Geom

BORDER_M, HEIGHT_M = 0.25, 0.7  # an added table's border around the workspace, and its height
NARROWEST_M, FLAT_M = 0.2, 0.002  # the least width of a bench's top, and its flatness
EDGE_M = 0.04  # the workspace's margin from a bench's edge
FLAT = (Geom.mjGEOM_BOX, Geom.mjGEOM_CYLINDER, Geom.mjGEOM_MESH)
WOOD, STEEL, ROOM = (0.82, 0.69, 0.5, 1), (0.25, 0.27, 0.3, 1), (0.56, 0.62, 0.69, 1)


@dataclass(frozen=True, eq=False)
class Table:
    """A level surface at z = `top`: the floor's plane, or the top of the geom `bench`."""

    top: float
    bench: str | None = None
    corners: np.ndarray | None = None  # (n, 2): of the bench's top, anticlockwise

    def supports(self, point: np.ndarray) -> bool:
        """Whether a point lies over the surface, away from its edges."""
        if self.corners is None:
            return True
        edges = np.roll(self.corners, -1, axis=0) - self.corners
        inwards = edges[:, ::-1] * [-1, 1] / np.linalg.norm(edges, axis=1, keepdims=True)
        return bool((np.sum(inwards * (point[:2] - self.corners), axis=1) >= EDGE_M).all())


def find_benches(model: mujoco.MjModel, data: mujoco.MjData, below: float) -> list[Table]:
    """The fixed colliders with a wide, level top that is lower than z = `below`, highest first."""
    from scipy.spatial import ConvexHull

    benches = []
    for geom in geometry.link_colliders(model, 0):
        if Geom(model.geom_type[geom]) not in FLAT:
            continue
        points = geometry.outline(model, data, geom)
        top = float(points[:, 2].max())
        face = points[points[:, 2] > top - FLAT_M, :2]
        axes = np.linalg.svd(face - face.mean(axis=0))[2]
        if top < below and np.ptp(face @ axes.T, axis=0).min() >= NARROWEST_M:
            benches.append(Table(top, model.geom(geom).name, face[ConvexHull(face).vertices]))
    return sorted(benches, key=lambda bench: -bench.top)


def lay_floor(draft: Draft, table: Table, room: bool) -> None:
    """Move the floor's plane to the table's top, since a plane is the cheapest collider.

    With `room`, a purely visual floor stays under a bench, where the plane was.
    """
    spec, floor = draft.spec, stage.find_floor(draft.spec)
    assert floor
    height = draft.compile()[1].geom(floor.name).xpos[2]
    floor.pos[2] += table.top - height
    if table.corners is None:
        return
    if room:
        _add_box(spec, "room", (0, 0, height - 0.01), (6, 6, 0.01), ROOM)
    low, high = table.corners.min(axis=0), table.corners.max(axis=0)
    floor.pos[:2], floor.size = (low + high) / 2, [*(high - low) / 2, 0.1]
    floor.group = stage.HIDDEN
    spec.geom(table.bench).contype = spec.geom(table.bench).conaffinity = 0
    draft.changes.append(
        f"The table is the file's '{table.bench}', whose top is at z = {table.top:.3g}. The plane "
        f"'{floor.name}' collides in its place."
    )


def add_table(draft: Draft, base: str, space: Workspace) -> None:
    """Add a table that is only visual, under the floor's plane."""
    spec, (_, data) = draft.spec, draft.compile()
    floor = stage.find_floor(spec)
    assert floor
    foot, top = data.body(base).xpos[:2], space.low[2]
    low = np.minimum(np.array(space.low[:2]) - BORDER_M, foot - 0.15)
    high = np.maximum(np.array(space.high[:2]) + BORDER_M, foot + 0.15)
    centre, half = (low + high) / 2, (high - low) / 2
    floor.pos, floor.size, floor.material, floor.rgba = [*centre, top], [*half, 0.1], "", WOOD
    boxes = [((*centre, top - 0.021), (*half, 0.02), WOOD)]
    boxes.append(((*centre, top - HEIGHT_M), (6, 6, 0.01), ROOM))
    for corner in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        place = (*(centre + (half - 0.05) * corner), top - HEIGHT_M / 2 - 0.02)
        boxes.append((place, (0.02, 0.02, HEIGHT_M / 2 - 0.02), STEEL))
    for number, box in enumerate(boxes):
        _add_box(spec, f"table_{number}", *box)
    draft.changes.append(
        f"The plane '{floor.name}' at z = {top:.3g} is the top of a table, of {2 * half[0]:.2f} x "
        f"{2 * half[1]:.2f} m."
    )


def _add_box(spec: mujoco.MjSpec, name: str, pos: tuple, size: tuple, rgba: tuple) -> None:
    box = spec.worldbody.add_geom(name=f"rlpipe_{name}", type=Geom.mjGEOM_BOX)
    box.pos, box.size, box.rgba, box.material, box.meshname = pos, size, rgba, "", ""
    box.contype = box.conaffinity = box.group = 0
