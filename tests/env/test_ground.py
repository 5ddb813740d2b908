"""`state.ground_height`, against MuJoCo's rays."""

import jax
import mujoco
import numpy as np
import pytest
from support import TESTS, env_of, plan_of, quick

from rlpipe.scene import store

RELIEF = np.random.default_rng(0).uniform(0, 1, (6, 5))
RELIEF[0, 0], RELIEF[-1, -1] = 0, 1
ELEVATION = " ".join(map(str, RELIEF.ravel()))
ASSETS = f"""<asset>
  <hfield name="hills" nrow="6" ncol="5" size="1 1.5 0.3 0.1" elevation="{ELEVATION}"/>
  <mesh name="wedge" vertex="0 0 0  1 0 0  0 1 0  1 1 0  1 0 0.4  1 1 0.3"/>
</asset>"""
SCENERY = """
<geom type="hfield" hfield="hills" pos="3 -3 0.05" euler="0 0 0.5"/>
<geom type="box" size="1 0.6 0.05" pos="3 0 0.45" euler="0 -0.4 0.2"/>
<geom type="mesh" mesh="wedge" pos="0 2 0" euler="0 0 1"/>
<geom type="cylinder" size="0.6 0.1" pos="-3 0 0.1"/>
<geom type="cylinder" size="0.4 0.8" pos="-3 3 0.1" euler="1.2 0.3 0"/>
<geom type="capsule" size="0.4 0.6" pos="3 3 0" euler="1.4 0.5 0"/>
<geom type="sphere" size="0.8" pos="-3 -3 -0.3"/>
<geom type="box" size="0.5 0.5 0.5" pos="-1.5 -1.5 0" contype="0" conaffinity="0" group="5"/>
<body pos="0 -3 0.1" euler="0.1 0 1"><body pos="0.2 0 0">
  <geom type="ellipsoid" size="0.9 0.5 0.2" pos="0 0.1 0"/>
</body></body>
"""
ROOF = "task.scene.roof={shape:box,size:[1,1,0.05],pos:[0,0,1],motion:fixed}"


def world_with(tmp_path, geoms):
    text = (TESTS.parent / "tasks/models/quadruped.xml").read_text()
    (tmp_path / "scene.xml").write_text(text.replace("<worldbody>", f"{ASSETS}<worldbody>{geoms}"))
    return "task=walking", "robot=custom", f"robot.path={tmp_path / 'scene.xml'}"


def rays(model, points):
    data, down = mujoco.MjData(model), np.array([0, 0, -1.0])
    data.qpos[2] = -10
    mujoco.mj_forward(model, data)
    shown = np.uint8([1, 1, 1, 1, 1, 0])
    drops = [mujoco.mj_ray(model, data, [*xy, 5], down, shown, True, -1, None) for xy in points]
    return 5 - np.array(drops)


def at_home(env, shift=(0, 0, 0)):
    qpos = env.scene.model.key("home").qpos.copy()
    qpos[:3] += shift
    return env.task.blank().with_physics(qpos=qpos)


def test_the_ground_is_the_top_of_every_kind_of_fixed_shape(tmp_path):
    step = "task.scene.step={shape:box,size:[0.4,0.4,0.1],pos:[1.5,1.5,0.1],motion:fixed}"
    env = env_of(*world_with(tmp_path, SCENERY), step)
    points = np.random.default_rng(0).uniform(-4.5, 4.5, (3000, 2)).astype(np.float32)
    hits = rays(env.scene.model, points)
    assert (hits > 0.01).sum() > 500
    np.testing.assert_allclose(quick(at_home(env).ground_height)(points), hits, atol=2e-4)


@pytest.mark.parametrize("height", [-0.5, 0.2])
def test_a_robot_starts_on_the_height_field_of_its_file(tmp_path, height):
    field = f'<geom type="hfield" hfield="hills" pos="0 0 {height}"/>'
    overrides = world_with(tmp_path, field)
    text = (tmp_path / "scene.xml").read_text().replace("1 1.5 0.3 0.1", "8 8 0.3 0.1")
    (tmp_path / "scene.xml").write_text(text)
    assert not any(store.load_description(plan_of(*overrides)[1]).trial.values())
    env = env_of(*overrides)
    state = at_home(env)
    feet, ground = quick(lambda: (state.feet.height, state.ground_height(np.zeros(2))))()
    assert height < ground < height + 0.3 and -0.002 < feet.min() <= feet.max() < 0.05
    np.testing.assert_allclose(ground, rays(env.scene.model, [[0, 0]])[0], atol=1e-5)


def test_a_roof_is_the_ground_only_for_a_robot_that_is_not_under_it():
    env = env_of("task=walking", ROOF)

    @quick
    def heights(state):
        return state.ground_height(np.zeros(2)), state.base_height, state.feet.height.max()

    tall = env.scene.robots[0].info.height
    np.testing.assert_allclose(heights(at_home(env)), [0, tall, 0], atol=2e-3)
    np.testing.assert_allclose(heights(at_home(env, (0, 0, 1.05))), [1.05, tall, 0], atol=2e-3)
    np.testing.assert_allclose(heights(at_home(env, (1.1, 0, 0))), [1.05, tall, 0], atol=2e-3)


def test_the_ground_follows_scenery_that_an_event_has_moved():
    env = env_of("task=walking", ROOF)
    state, roof = at_home(env, (5, 0, 0)), env.scene.model.body("roof").id
    moved = state.with_field("body_pos", state.field("body_pos").at[roof].set([2, 0, 0.1]))
    points = np.float32([[0, 0], [2, 0]])
    np.testing.assert_allclose(quick(moved.ground_height)(points), [0, 0.15], atol=1e-6)


def test_a_plain_floor_is_a_constant():
    program = jax.make_jaxpr(env_of("task=walking").task.blank().ground_height)(np.zeros((4, 2)))
    assert len(program.eqns) <= 2
