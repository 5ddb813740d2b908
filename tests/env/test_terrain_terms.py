"""Walking's terms on stairs, and the curriculum over their levels."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import env_of, quick

from rlpipe.tasks import rough, walking

STAIRS = ("terrain=stairs", "terrain.levels=3", "terrain.tile_m=4", "terrain.rise=0.15")
STAIRS += ("terrain.tread=0.3",)
PIT = np.array([8, 4, -0.75])  # the middle of the hardest stairs_up; its first riser is 0.6 m away
LINKS = "task.contacts.links={first:robot_links,second:ground}"


@functools.cache
def stairs():
    return env_of(*STAIRS, LINKS, worlds=1)


def at(offset, pitch=0.0, step=0):
    state = stairs().task.blank().replace(step=step)
    quat = Rotation.from_euler("y", pitch).as_quat(scalar_first=True)
    qpos = state.qpos.at[:3].add(PIT + offset).at[3:7].set(quat)
    return state.with_physics(qpos=qpos).with_agent(commands={"velocity": jnp.array([0.5, 0, 0])})


@pytest.mark.parametrize(
    ("fell", "distance", "way", "level"),
    [(True, 3, 9, 0), (False, 3, 9, 2), (False, 1, 9, 1), (False, 0.4, 0.4, 0), (False, 3, 4, 0)],
)
def test_a_world_moves_down_after_a_fall_or_too_little_way(fell, distance, way, level):
    state = stairs().task.blank()
    before = {"level": jnp.array(1), "kind": jnp.array(1), "way": jnp.array([10.0, way])}
    persistent = state.persistent.replace(fell=jnp.array(fell), distance=distance, **before)
    placed = rough.place(state.replace(persistent=persistent), jax.random.key(1), [0, 1], 2)
    assert placed.persistent.level == level and placed.qpos[:2].tolist() == [4 * level, 4]
    assert placed.base_height == pytest.approx(float(state.base_height), abs=1e-4)
    assert not placed.persistent.way.any()


def test_the_way_counts_only_along_the_command():
    state = at([0, 0, 0])
    state = state.with_physics(qvel=state.qvel.at[:2].set([0.2, 3]))
    np.testing.assert_allclose(rough.measure_way(state, None).persistent.way, [0.01, 0.004], 1e-5)


def test_worlds_are_spread_over_the_kinds_by_their_shares():
    place = jax.vmap(lambda key: rough.place(stairs().task.blank(), key, [0, 1], 2).persistent.kind)
    kinds = quick(place)(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(np.bincount(kinds) / 2000, [0.25, 0.5, 0.25], atol=0.03)


def test_on_stairs_a_robot_is_to_pitch_with_them():
    slope = np.arctan(0.15 / 0.3)
    tilt = quick(lambda qpos: walking.tilt(at([0, 0, 0]).with_physics(qpos=qpos)))
    places = [[x, 0, (x - 0.45) / 2] for x in np.linspace(1.05, 1.35, 7)]
    along, level = ([tilt(at(place, pitch).qpos) for place in places] for pitch in (-slope, 0))
    assert np.mean(along) < 0.01 and np.mean(level) == pytest.approx(np.sin(slope) ** 2, abs=0.04)


def test_a_swing_towards_a_riser_is_to_clear_it():
    front = at([0, 0, 0]).robot.footprint[:, 0].max()
    error = quick(
        lambda qpos: walking.foot_height_error(at([0, 0, 0], step=4).with_physics(qpos=qpos))
    )
    far, near = (error(at([0.6 - front - gap, 0, 0]).qpos) for gap in (0.4, 0.05))
    info = stairs().scene.robots[0].info
    lift = np.sin(2 * np.pi * 0.08 / info.gait_period)
    assert near - far == pytest.approx(lift * 0.15 / info.swing_height / 4, rel=0.02)


def test_the_feet_are_told_of_the_riser_ahead():
    front = at([0, 0, 0]).robot.footprint[:, 0] > 0
    state = at([0.57 - at([0, 0, 0]).robot.footprint[:, 0].max(), 0, 0])
    scan = rough.foot_scan(state, [[0, 0], [0.1, 0], [0.4, 0]]) + state.feet.height[:, None]
    np.testing.assert_allclose(scan[front], [[0, 0.15, 0.3]] * 2, atol=1e-4)
    np.testing.assert_allclose(scan[~front, :2], 0, atol=1e-4)
    assert rough.stubbing(state, 0.035) == 0.5


def test_commands_are_gentler_near_steps_and_mostly_lead_ahead():
    def draws(state):
        ranges = {"vx": [-1, 1], "vy": [-0.5, 0.5], "yaw": [-1, 1]}
        gentle = {"uneven_scale": 0.5, "uneven_ahead": 0.7}
        draw = jax.vmap(lambda key: walking.velocity_command(state, key, **ranges, **gentle))
        return quick(draw)(jax.random.split(jax.random.key(0), 1000))[:, 0]

    near, far = draws(at([0, 0, 0])), draws(stairs().task.blank())
    assert near.min() >= -0.5 and near.max() <= 0.75 and 0.73 < np.mean(near > 0.25) < 0.82
    assert far.min() < -0.95 and far.max() > 0.95


def test_shanks_meet_the_steps_as_in_plain_mujoco():
    """With each world's own centres of mass, which the mid-phase must follow."""
    env, state = stairs(), at([0.62, 0, -0.02])
    model = mujoco.MjModel.__copy__(env.scene.model)
    model.body_ipos[1:] += 0.1
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    model.body_sameframe[:] = model.geom_sameframe[:] = 0
    data, ctrl = mujoco.MjData(model), model.key("home").ctrl
    data.qpos[:], data.ctrl[:] = state.qpos, ctrl
    mujoco.mj_step(model, data, env.scene.substeps)
    one, fields = (
        jax.tree.map(lambda a: a[None], state.physics),
        {"body_ipos": model.body_ipos[None]},
    )
    after = jax.tree.map(lambda a: a[0], env.engine(one, ctrl[None], fields))
    np.testing.assert_allclose(after.qpos, data.qpos, atol=2e-3)
    feet = {model.geom(name).id for foot in state.robot.info.feet for name in foot.geoms}
    pairs = data.contact.geom[(model.geom_bodyid[data.contact.geom] == 0).any(axis=1)]
    links = {model.geom_bodyid[geom] for geom in pairs.ravel() if geom not in feet} - {0}
    assert state.replace(physics=after).contact("links").touch.sum() == len(links) > 0


@pytest.mark.parametrize(("least_way", "level"), [(0, 1), (0.5, 0)])
def test_a_least_way_of_zero_spares_even_a_world_that_went_backwards(least_way, level):
    state = stairs().task.blank()
    before = {"level": jnp.array(1), "kind": jnp.array(1), "way": jnp.array([10.0, -1])}
    state = state.replace(persistent=state.persistent.replace(**before))
    assert rough.place(state, jax.random.key(1), [0, 1], 2, least_way).persistent.level == level
