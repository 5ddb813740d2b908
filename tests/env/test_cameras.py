"""Depth cameras, against the rangefinder of plain MuJoCo."""

import functools

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from support import TESTS, config_of, env_of, plan_of, play, quick, real_robot

from rlpipe.config.sections.cameras import Camera
from rlpipe.env.task.filming import closeness
from rlpipe.errors import UserError
from rlpipe.scene.scene import open_scene

TERM = "+task.observations.actor.eye={_target_:rlpipe.env.observations.depth,camera:eye}"
# From under the nose, back at the legs.
BACK = "mount:front,pos:[0.1,0,-0.03],rpy_deg:[0,35,170],fov_deg:90,resolution:[12,8]"
STAIRS = ("terrain=stairs", "terrain.levels=2", "terrain.tile_m=3", "terrain.rise=[0.1,0.15]")
LENS = """<camera name="above" pos="0.3 -3 1.5" xyaxes="1 0 0 0 0.3 1" resolution="{}"
 sensorsize="0.004 0.003" focal="0.003 0.003" principal="0.0003 0"/>"""


def eye(*settings, place=BACK):
    return f"task.cameras.eye={{{','.join([place, *settings])}}}", TERM


@functools.cache
def filmed(*overrides, worlds=4, steps=12):
    """The environment, and its worlds and observations before each step."""
    env = env_of(*overrides, worlds=worlds)
    before, _ = play(env, steps, action=0.4)
    return env, before.worlds.state, before.obs


def images_of(worlds):
    return worlds.agent.frames["cameras.eye.image"]


def rangefinder(env, qpos, folder):
    """What the sensor of an export's scene reads, and which pixels show the robot."""
    from rlpipe.export.bundle import _write_scene

    _write_scene(env.task, folder[0], folder[1])
    model, found = mujoco.MjModel.from_xml_path(str(folder[1] / "scene.xml")), []
    for pose in qpos:
        data = mujoco.MjData(model)
        data.qpos[:] = pose
        mujoco.mj_forward(model, data)
        found.append(data.sensor("eye").data.copy())
    far = env.scene.cameras["eye"].config.range_m[1]
    return np.where(np.array(found) < far, found, -1)


def assert_like_plain_mujoco(overrides, tmp_path, lag=0):
    env, worlds, _ = filmed(*overrides)
    plain = rangefinder(env, worlds.qpos[10 - lag], (plan_of(*overrides)[1], tmp_path / "export"))
    assert np.ptp(plain[plain > 0]) > 0.1
    assert np.mean(np.abs(images_of(worlds)[10] - plain) > 1e-4) < 0.01  # a ray may graze an edge
    return plain


def test_an_image_shows_stairs_and_legs_as_the_rangefinder_does(tmp_path):
    plain = assert_like_plain_mujoco((*STAIRS, *eye()), tmp_path)
    assert 0.02 < np.mean((plain > 0) & (plain < 0.2)) < 0.5  # only the legs are so near


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["native", "warp"])
@pytest.mark.parametrize(
    "terrain", [STAIRS, ("terrain=rough", "terrain.levels=2", "terrain.tile_m=3")]
)
def test_each_engine_sees_a_real_robots_meshes(tmp_path, engine, terrain):
    robot = real_robot("unitree_go1/scene.xml")
    assert_like_plain_mujoco((*robot, f"physics={engine}", *terrain, *eye()), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["native", "warp"])
def test_a_camera_sees_each_worlds_own_object(engine):
    above = "mount:world,pos:[0.47,0,0.12],rpy_deg:[0,90,0],fov_deg:140,resolution:[48,48]"
    larger = "task.events.object.size=[1.2,1.9]"
    _, worlds, _ = filmed(
        "task=lift", f"physics={engine}", larger, *eye("rate_hz:25", place=above), steps=1
    )
    heights = 0.04 * (1 + worlds.memory["object_growth"][0])
    np.testing.assert_allclose(0.12 - images_of(worlds)[0].min(axis=1), heights, atol=1e-4)


@pytest.mark.slow
def test_a_camera_of_the_file_keeps_its_place_and_lens(tmp_path):
    pole = (TESTS.parent / "tasks/models/cartpole.xml").read_text()
    (tmp_path / "pole.xml").write_text(
        pole.replace("<worldbody>", "<worldbody>" + LENS.format("640 480"))
    )
    task = ["task=cartpole", "robot=custom", f"robot.path={tmp_path / 'pole.xml'}"]
    task += ["task.control_dt=0.02", "robot.control=direct"]
    task += eye("range_m:[0,9]", "resolution:[16,12]", place="camera:above")
    plain = assert_like_plain_mujoco(tuple(task), tmp_path)
    floor = '<geom type="plane" size="0 0 1"/>'  # as rlpipe adds one
    original = pole.replace("<worldbody>", f"<worldbody>{floor}<body>{LENS.format('16 12')}</body>")
    sensor = '<sensor><rangefinder camera="above" data="depth"/></sensor></mujoco>'
    data = mujoco.MjData(
        model := mujoco.MjModel.from_xml_string(original.replace("</mujoco>", sensor))
    )
    data.qpos[:] = filmed(*task)[1].qpos[10, 0]
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(
        plain[0], np.where(data.sensordata < 9, data.sensordata, -1), atol=1e-4
    )


def test_a_frame_is_held_until_the_next_and_ends_the_actors_input():
    env, worlds, obs = filmed(*STAIRS, *eye())
    changes = np.diff(images_of(worlds), axis=0).any(axis=(1, 2))
    assert (1 + np.flatnonzero(changes)).tolist() == [5, 10]
    raw = images_of(worlds)[7]
    np.testing.assert_allclose(
        obs["actor"][7, :, -96:], np.where(raw > 0, 1 - raw / 2, 0), atol=1e-6
    )
    assert "eye" not in [term.name for term in env.spec.groups["critic"]]


@pytest.mark.slow
def test_a_late_frame_shows_the_past(tmp_path):
    assert_like_plain_mujoco((*STAIRS, *eye("latency:[0.06,0.06]")), tmp_path, lag=3)


@pytest.mark.slow
def test_noise_holes_and_mounting_error_have_their_stated_size():
    down = "mount:world,pos:[2,0,1],rpy_deg:[0,90,0],fov_deg:20,resolution:[16,16]"
    faults = "noise:0.02", "holes:0.1", "mount_error_m:0.05"
    images = images_of(filmed(*eye(*faults, place=down), worlds=64)[1])[[0, 5]]
    read = np.ma.masked_equal(images, 0)
    assert np.mean(images == 0) == pytest.approx(0.1, abs=0.01)
    assert read.std(axis=2).mean() == pytest.approx(0.02, rel=0.05)
    first, second = read.mean(axis=2) - 1  # the error stays for the episode
    assert 0.04 < np.abs(first).max() < 0.055 and np.abs(first - second).max() < 0.008
    tilted = images_of(filmed(*eye("mount_error_deg:5", place=down), worlds=64)[1])[0]
    middles = tilted.reshape(64, 16, 16)[:, 7:9, 7:9].mean(axis=(1, 2))
    assert 5 < np.degrees(np.arccos(1 / middles.max())) < 5 * 2**0.5 + 0.1


@pytest.mark.slow
def test_a_new_episode_never_sees_the_old_ones_frame():
    _, worlds, _ = filmed(*eye(), "task.episode_s=0.14")
    assert images_of(worlds).any(axis=(1, 2)).tolist() == [True] * 7 + [False] * 3 + [True] * 2


def test_a_hole_takes_its_neighbours_value_and_a_miss_is_far():
    camera = Camera(mount="front", fov_deg=60, resolution=(3, 2), range_m=(0.5, 2.5))
    raw = jnp.array([[0, 1.5, 0.1], [np.nan, -1, np.inf]])
    seen = quick(lambda image: closeness(image, camera))
    np.testing.assert_allclose(seen(raw), [[0.25, 0.5, 1], [0.25, 0, 0]])
    assert not seen(jnp.zeros((2, 3))).any()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (eye("rate_hz:30"), "such as 25"),
        (eye(place="mount:trunc,fov_deg:80"), "no mount 'trunc'"),
        (eye(place="camera:tracking"), "must be fixed"),
        (eye(place="mount:tool,fov_deg:80"), "arm at a table"),
        (eye("range_m:[1,2]", place="mount:front,fov_deg:40,rpy_deg:[0,90,0]"), "view is blocked"),
    ],
)
def test_a_camera_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(UserError, match=f"task.cameras.eye: .*{message}"):
        open_scene(plan_of("task=walking")[1], config_of(*overrides).environment)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([TERM], "needs camera: eye, and task.cameras.eye"),
        ([*eye(), "task.observations.actor.eye.history=3"], "network=gru"),
        (eye("camera:above"), "set mount, pos, rpy_deg, fov_deg to null"),
        ([*eye(), "physics=mjx"], "it has no depth cameras"),
    ],
)
def test_a_config_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        plan_of(*overrides)
