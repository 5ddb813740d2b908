"""Terrains, against rays and collisions in plain MuJoCo."""

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image
from support import config_of, plan_of

from rlpipe.errors import UserError
from rlpipe.physics.traits import choose_engine
from rlpipe.scene import store
from rlpipe.scene.scene import open_scene
from rlpipe.scene.terrain.geoms import add_terrain, ground_of, remove_terrain

BALL = """<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1"/>
<body name="ball"><freejoint/><geom size="0.03"/></body></worldbody></mujoco>"""
SMALL = ("terrain.levels=3", "terrain.tile_m=4")


class Laid:
    """A terrain under a ball."""

    def __init__(self, folder, *overrides):
        self.spec, self.changes = mujoco.MjSpec.from_string(BALL), []
        add_terrain(self.spec, config_of(*overrides).terrain, 0.3, folder, self.changes)
        self.model = self.spec.compile()
        self.data, self.ground = mujoco.MjData(self.model), ground_of(self.spec, self.model)
        mujoco.mj_kinematics(self.model, self.data)

    def ray(self, start, direction=(0, 0, -1)):
        start, direction = np.array(start, float), np.array(direction, float)
        return mujoco.mj_ray(self.model, self.data, start, direction, None, 1, 1, None)

    def tops(self, points, start=9):
        return np.array([start - self.ray([x, y, start]) for x, y in points])

    def drop(self, *pos):
        """The height at which the ball's underside comes to rest."""
        data = mujoco.MjData(self.model)
        data.qpos[:3] = pos
        mujoco.mj_step(self.model, data, 600)
        return data.qpos[2] - 0.03

    def anywhere(self, count=1500):
        draws = np.random.default_rng(0).uniform(-0.999, 0.999, (count, 2))
        return self.ground.centre + self.ground.half * draws


def block(x, y, z):
    return trimesh.creation.box(bounds=np.transpose([x, y, z]))


def lab():
    """A floor with two steps, and a table."""
    parts = [block((-3, 3), (-3, 3), (-0.1, 0)), block((-2.5, -1.5), (-1, 1), (0.7, 0.75))]
    parts += [block((1 + 0.3 * n, 3), (-1, 1), (0.15 * n, 0.15 * (n + 1))) for n in range(2)]
    return trimesh.util.concatenate(parts)


def custom(folder, file, *overrides):
    return Laid(folder, "terrain=custom", f"terrain.path={folder / file}", *overrides)


@pytest.mark.parametrize(
    "choice",
    [
        ["terrain=rough"],
        ["terrain=stairs"],
        ["terrain=obstacles"],
        ["terrain=rough", "terrain.solid=false"],
    ],
)
def test_the_height_is_where_a_ray_lands(tmp_path, choice):
    laid = Laid(tmp_path, *choice, *SMALL)
    points = laid.anywhere()
    heights = laid.tops(points)
    assert np.ptp(heights) > 0.5 and laid.tops([(0, 0)]) == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(laid.ground.height(points), heights, atol=1e-5)


@pytest.mark.parametrize(("kind", "sign"), [(1, 1), (2, -1)])
def test_stairs_have_vertical_risers_of_the_stated_size(tmp_path, kind, sign):
    laid = Laid(tmp_path, "terrain=stairs", "terrain.rise=0.17", "terrain.tread=0.3", *SMALL)
    x = np.arange(0, 1.99, 0.001)
    heights = laid.tops(np.column_stack([8 + x, np.full(len(x), 4 * kind)]))
    (edges,) = np.nonzero(np.abs(np.diff(heights)) > 1e-6)
    np.testing.assert_allclose(np.diff(heights)[edges], [0.17 * sign] * 5, atol=1e-6)
    np.testing.assert_allclose(x[edges], 0.6 + 0.3 * np.arange(5), atol=2e-3)


def test_each_flight_has_a_tread_of_its_own(tmp_path):
    laid, way = Laid(tmp_path, "terrain=stairs", *SMALL), np.arange(0.61, 1.2, 0.002)
    treads = []
    for direction in np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]):
        heights = laid.tops([8, 4] + way[:, None] * direction)
        treads.append(
            way[np.abs(heights - heights[0]).argsort(kind="stable")][heights == heights[0]][-1]
            - 0.6
        )
    assert 0.245 < min(treads) < 0.28 and 0.33 < max(treads) < 0.365


def test_a_user_adds_a_kind_that_takes_the_terrains_keys(tmp_path):
    tiles = "terrain.tiles=[{name:kerb,_target_:user_tiles.kerb,width:0.5}]"
    laid = Laid(tmp_path, "terrain=rough", tiles, "terrain.max_step=0.2", *SMALL)
    np.testing.assert_allclose(laid.tops([(5.2, 0), (9.2, 0), (9.6, 0)]), [0.1, 0.2, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("how:empty", "neither heights nor boxes"),
        ("how:shape", r"shape \(3, 3\), and patch.axis asks for \(80, 80\)"),
        ("how:holed", "not finite"),
        ("how:wide", "reaches past the tile"),
        ("how:raises", "ZeroDivisionError"),
        ("hou:empty", "no parameter hou"),
    ],
)
def test_a_faulty_tile_is_named(tmp_path, arguments, message):
    tiles = f"terrain.tiles=[{{name:mine,_target_:user_tiles.broken,{arguments}}}]"
    with pytest.raises(UserError, match=f"terrain.tiles.0.*{message}"):
        Laid(tmp_path, "terrain=rough", tiles)


@pytest.mark.parametrize("file", ["lab.obj", "lab.STL", "lab.ply", "lab.glb"])
def test_a_mesh_collides_as_its_real_shape(tmp_path, file):
    lab().export(tmp_path / file, file[-3:].lower())
    laid = custom(tmp_path, file)
    rests = [laid.drop(0.9, 0, 0.5), laid.drop(1.15, 0, 0.5), laid.drop(-2, 0, 0.5)]
    np.testing.assert_allclose([*rests, laid.drop(-2, 0, 1)], [0, 0.15, 0, 0.75], atol=2e-3)
    assert laid.ray([0, 0, 0.1], [1, 0, 0]) == pytest.approx(1, abs=1e-5)
    points = laid.anywhere()
    np.testing.assert_allclose(laid.ground.height(points), laid.tops(points), atol=1e-4)
    np.testing.assert_allclose(laid.ground.height(points, 0.3), laid.tops(points, 0.6), atol=1e-4)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_dense_scan_in_mm_is_decimated_and_solid(tmp_path, flipped):
    x, y = np.meshgrid(*[np.linspace(-3, 3, 61)] * 2)
    bowl = 0.05 * (x**2 + y**2)
    first = (61 * np.arange(60)[:, None] + np.arange(60)).reshape(-1, 1)
    faces = np.vstack([first + np.array(corners) for corners in ([0, 1, 62], [0, 62, 61])])
    vertices = 1000 * np.dstack([x, bowl, -y]).reshape(-1, 3)
    trimesh.Trimesh(vertices, faces[:, ::-1] if flipped else faces).export(tmp_path / "scan.ply")
    with pytest.raises(UserError, match=r"terrain\.up=y"):
        custom(tmp_path, "scan.ply")
    with pytest.raises(UserError, match=r"6000 m by 6000 m.*terrain\.scale"):
        custom(tmp_path, "scan.ply", "terrain.up=y")
    laid = custom(
        tmp_path, "scan.ply", "terrain.up=y", "terrain.scale=0.001", "terrain.max_faces=800"
    )
    assert laid.model.ngeom < 850 and "decimated from 7,200" in laid.changes[0]
    points = 0.9 * laid.anywhere(300)
    np.testing.assert_allclose(laid.tops(points), 0.05 * np.sum(points**2, axis=1), atol=0.01)
    assert laid.drop(0, 0, 0.3) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("file", ["8.png", "16.png", "rgb.PNG", "map.npy"])
def test_a_height_map_is_read_as_seen_from_above(tmp_path, file):
    shares = np.zeros((41, 61))
    shares[:8, -8:] = 1  # an image's top right corner
    if file == "map.npy":
        np.save(tmp_path / file, 0.5 * shares[::-1])
    else:
        pixels = np.uint16(65535 * shares) if file == "16.png" else np.uint8(255 * shares)
        image = Image.fromarray(pixels)
        (image.convert("RGB") if "rgb" in file else image).save(tmp_path / file, "png")
    corners = [(2.8, 1.8), (2.8, -1.8), (-2.8, 1.8), (0, 0)]
    np.testing.assert_allclose(custom(tmp_path, file).tops(corners), [0.5, 0, 0, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("gone.png", None, "there is no file"),
        ("map.csv", b"1,2", "neither a height map"),
        ("cut.png", b"\x89PNG\r\n", "cannot read"),
        ("points.obj", b"v 0 0 0\nv 1 0 0\n", "has 0 faces"),
        ("line.npy", np.zeros(50), r"shape \(50,\)"),
        ("holes.npy", np.full((50, 50), np.nan), "2,500 of its heights are NaN"),
        ("tiny.npy", np.zeros((5, 5)), r"0\.4 m by 0\.4 m.*terrain\.cell_m"),
        ("mm.npy", 300 * np.eye(50), r"terrain\.scale"),
    ],
)
def test_a_file_that_is_no_terrain_is_refused(tmp_path, file, content, message):
    if isinstance(content, bytes):
        (tmp_path / file).write_bytes(content)
    elif content is not None:
        np.save(tmp_path / file, content)
    with pytest.raises(UserError, match=message):
        custom(tmp_path, file)


def test_the_origin_moves_off_a_slope_and_the_floor_comes_back(tmp_path):
    x = np.linspace(-4, 4, 81)
    np.save(tmp_path / "ramp.npy", 2 + np.tile(0.3 * np.minimum(x, 1), (41, 1)))
    laid = custom(tmp_path, "ramp.npy")
    np.testing.assert_allclose(laid.tops([(-0.3, 0), (0, 0), (0.3, 0)]), 0, atol=0.01)
    remove_terrain(laid.spec, 0.3)
    assert laid.spec.compile().ngeom == 2 and not laid.spec.geom("floor").pos.any()


def test_no_robot_starts_in_a_gap_or_inside_the_ground():
    config, model = plan_of("terrain=obstacles", *SMALL)
    scene = open_scene(model, config.environment)
    starts = scene.starts.reshape(-1, 5)
    offsets = 0.2 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    gaps = (
        starts[:, 2:3]
        + starts[:, 3:] @ offsets.T
        - scene.relief.height(starts[:, None, :2] + offsets)
    )
    assert gaps.min() > -0.06 and np.median(gaps) < 0.01 and np.mean(gaps > 0.5) < 0.01
    assert len(np.unique(starts[:, :2], axis=0)) > 200


def test_mjx_refuses_solids_and_says_what_it_takes():
    def engine(*overrides):
        model = store.load_spec(plan_of("terrain=stairs", *SMALL, *overrides)[1]).compile()
        return choose_engine(model, "mjx", "cpu")[0]

    with pytest.raises(UserError, match=r"terrain\.solid=false"):
        engine()
    assert engine("terrain.solid=false") == "mjx"
