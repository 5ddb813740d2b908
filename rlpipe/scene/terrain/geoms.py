"""A terrain as the static geoms of a model: laying it, reading it back, and removing it."""

import tempfile
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.sections.terrain import Terrain
from rlpipe.robots.adapt import ROBOT_BIT
from rlpipe.robots.description import Description
from rlpipe.robots.geometry import Geom, copy_contact_settings
from rlpipe.robots.names import names_of
from rlpipe.robots.stage import find_floor
from rlpipe.scene import store
from rlpipe.scene.terrain.files import read_ground
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.mosaic import assemble
from rlpipe.scene.terrain.starts import find_origin

FIELD = "terrain"  # the name of the height field that takes the floor's place
SOLID = "rlpipe_terrain_"  # the names of the geoms on the floor begin with this
BOX, TOP, WALL = (SOLID + kind for kind in ("box", "top", "wall"))
REMARKS = ("The floor is rough ground", "The terrain")  # how a terrain's lines in `changes` begin


def add_terrain(
    spec: mujoco.MjSpec, config: Terrain, height: float, scratch: Path, changes: list[str]
) -> None:
    """Lay the configured terrain for a robot of a standing `height`, in m."""
    ground = assemble(config) if config.tiles else read_ground(config, changes)
    if not config.solid and (len(ground.boxes) or len(ground.tops)):
        ground = ground.as_height_field(config.cell_m)
    home = find_origin(ground, height)
    lay(spec, ground.shifted(-np.nan_to_num(home)), scratch)
    solids = len(ground.boxes) + len(ground.tops) + len(ground.walls)
    parts = [f"{solids:,} solids"] if solids else []
    parts += ["a height field"] if ground.floor.ndim else []
    width, depth = 2 * ground.half
    made = f"The terrain measures {width:.4g} m by {depth:.4g} m, and is {' on '.join(parts)}"
    if config.tiles:
        changes.append(f"{made}: {config.levels} levels of {', '.join(config.kinds)}.")
    else:
        changes.append(f"{made}. Its point {np.round(home, 3).tolist()} is the world's origin.")


def lay(spec: mujoco.MjSpec, ground: Ground, scratch: Path) -> None:
    """Replace the spec's floor by `ground`, whose heights are relative to that floor."""
    floor = find_floor(spec)
    assert floor is not None
    ground = ground.shifted(np.array([0, 0, floor.pos[2]]))
    bottom = ground.floor.min()
    floor.pos, floor.size = [*ground.centre, bottom], [*ground.half, 0.5]
    if ground.floor.ndim:
        file, grid = scratch / "terrain.bin", ground.floor
        file.write_bytes(np.array(grid.shape, "<i4").tobytes() + grid.astype("<f4").tobytes())
        spec.add_hfield(name=FIELD, file=str(file), size=[*ground.half, np.ptp(grid) or 1e-3, 0.5])
        floor.type, floor.hfieldname = Geom.mjGEOM_HFIELD, FIELD
    # The file's explicit pairs with the floor do not extend to the solids, so a mask must.
    pairs = ({pair.geomname1, pair.geomname2} for pair in spec.pairs)
    paired = {name for pair in pairs if floor.name in pair for name in pair - {floor.name}}

    def add_solid(name: str, kind: mujoco.mjtGeom) -> mujoco.MjsGeom:
        geom = spec.worldbody.add_geom(name=name, type=kind, pos=[0, 0, 0], quat=[1, 0, 0, 0])
        copy_contact_settings(floor, geom, "material", "rgba", "group")
        geom.conaffinity |= ROBOT_BIT if paired else 0
        return geom

    for name in paired:
        spec.geom(name).contype |= ROBOT_BIT
    for number, (x0, x1, y0, y1, top) in enumerate(ground.boxes):
        low, high = np.array([x0, y0, bottom]), np.array([x1, y1, top])
        box = add_solid(f"{BOX}{number}", Geom.mjGEOM_BOX)
        box.pos, box.size = (high + low) / 2, (high - low) / 2
    for kind, prisms in ((TOP, ground.tops), (WALL, ground.walls)):
        for number, corners in enumerate(prisms):
            mesh = spec.add_mesh(name=f"{kind}{number}", uservert=corners.ravel())
            mesh.scale, mesh.inertia = [1, 1, 1], mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            add_solid(mesh.name, Geom.mjGEOM_MESH).meshname = mesh.name


def solids_of(model: mujoco.MjModel) -> list[int]:
    """The terrain's geoms besides the floor."""
    return [geom for geom, name in enumerate(names_of(model, "geom")) if name.startswith(SOLID)]


def floor_of(spec: mujoco.MjSpec, uneven: bool = True) -> mujoco.MjsGeom:
    """The floor's geom: the first plane, or the height field of an `uneven` terrain."""
    laid = (g for g in spec.geoms if g.hfieldname == FIELD)
    floor = next(laid, find_floor(spec)) if uneven else find_floor(spec)
    assert floor is not None
    return floor


def ground_of(spec: mujoco.MjSpec, model: mujoco.MjModel) -> Ground:
    """The terrain that was laid in a spec, without its walls. `model` is `spec` compiled."""
    floor = floor_of(spec)
    heights, half = np.array(floor.pos[2]), np.array(floor.size[:2])
    if floor.hfieldname:
        field = model.hfield(FIELD)
        heights, half = heights + field.size[2] * field.data, field.size[:2]
    laid = np.array([[*g.pos, *g.size] for g in spec.geoms if g.name.startswith(BOX)])
    pos, size = np.hsplit(laid.reshape(-1, 6), 2)
    boxes = pos[:, [0, 0, 1, 1, 2]] + size[:, [0, 0, 1, 1, 2]] * [-1, 1, -1, 1, 1]
    tops = np.array([list(mesh.uservert) for mesh in spec.meshes if mesh.name.startswith(TOP)])
    return Ground(np.array(floor.pos[:2]), half, heights, boxes, tops.reshape(-1, 6, 3))


def remove_terrain(spec: mujoco.MjSpec, height: float) -> None:
    """Undo `add_terrain`. The floor comes back at the height of the ground at the origin."""
    floor, ground, origin = floor_of(spec), ground_of(spec, spec.compile()), np.zeros(2)
    level = ground.height(origin, np.nan_to_num(ground.lowest(origin), nan=np.inf) + 2 * height)
    floor.pos, floor.size = [0, 0, round(float(level), 4) + 0], [0, 0, 0.5]
    floor.type, floor.hfieldname = Geom.mjGEOM_PLANE, ""
    for part in (*spec.geoms, *spec.meshes):
        if part.name.startswith(SOLID):
            spec.delete(part)
    if field := spec.hfield(FIELD):
        spec.delete(field)


def change_terrain(model: Path, config: Terrain, folder: Path) -> Description:
    """Copy the stored `model` into `folder` with another terrain, without its source file."""
    spec, description = store.load_movable(model), store.load_description(model)
    changes = [change for change in description.changes if not change.startswith(REMARKS)]
    height = description.agents[0].height or 0
    if changes != description.changes:
        remove_terrain(spec, height)
    description.changes = changes
    with tempfile.TemporaryDirectory() as scratch:
        if config.is_uneven:
            add_terrain(spec, config, height, Path(scratch), changes)
        store.save(spec, description, folder, store.stored_clip(model))
    store.copy_policy(model, folder)
    return description
