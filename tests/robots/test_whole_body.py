"""What a legged robot collides with by default, as plain MuJoCo finds it."""

import jax
import mujoco
import numpy as np
import pytest
from mujoco import mjx
from support import TESTS, env_of, plan_of, real_robot

from rlpipe.physics.collisions import for_mjx, simplified_geoms
from rlpipe.physics.traits import ENGINES
from rlpipe.robots import geometry
from rlpipe.robots.reach import out_of_reach
from rlpipe.scene import store

MODELS = TESTS.parent / "tasks/models"
WALL = "task.scene.wall={shape:box,size:[0.05,1,0.06],pos:[2,0,0.3],motion:fixed}"


def model_of(*overrides):
    return store.load_spec(plan_of("task=walking", *overrides)[1]).compile()


def touching(model, shift=(0, 0, 0), **angles):
    """The pairs of bodies that touch, with the robot moved from its default pose."""
    data = mujoco.MjData(model)
    data.qpos[:] = model.key("home").qpos
    data.qpos[:3] += shift
    for joint, angle in angles.items():
        data.joint(joint).qpos = angle
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    mujoco.mj_forward(model, data)
    return {frozenset(model.body(b).name for b in model.geom_bodyid[c.geom]) for c in data.contact}


def test_the_trunk_meets_a_wall_and_the_floor_unless_the_user_says_otherwise():
    model = model_of(WALL)
    assert {"trunk", "wall"} in touching(model, (1.8, 0, 0))
    assert {"trunk", "world"} in touching(model, (0, 0, -0.28))
    assert {"trunk", "wall"} not in touching(model_of(WALL, "robot.collisions=feet"), (1.8, 0, 0))


def test_a_robot_whose_file_lists_its_pairs_meets_a_wall_too(tmp_path):
    spec = mujoco.MjSpec.from_file(str(MODELS / "quadruped.xml"))
    for index, geom in enumerate(geom for geom in spec.geoms if geom.contype):
        geom.name, geom.contype, geom.conaffinity = geom.name or f"part{index}", 0, 0
        spec.add_pair(geomname1="floor", geomname2=geom.name)
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    (tmp_path / "pairs.xml").write_text(spec.to_xml())
    model = model_of("robot=custom", f"robot.path={tmp_path / 'pairs.xml'}", WALL)
    assert {"trunk", "wall"} in touching(model, (1.8, 0, 0))
    assert {"trunk", "world"} in touching(model, (0, 0, -0.28))


def legs_meet(model, joint, angle):
    angles = {joint.format("left"): -angle, joint.format("right"): angle}
    pairs = touching(model, (0, 0, 1), **angles)
    return any(sorted(name[:4] for name in pair) == ["left", "righ"] for pair in pairs)


@pytest.mark.parametrize(
    ("overrides", "meet"),
    [
        ([], True),
        (["physics=mjx"], True),
        (["task.collisions=floor"], True),
        (["robot.self_collisions=false"], False),
        (["robot.collisions=floor"], False),
    ],
)
def test_a_bipeds_legs_meet_unless_the_user_says_otherwise(overrides, meet):
    assert legs_meet(model_of("robot=humanoid", *overrides), "{}_hip_roll", 0.15) == meet


def test_the_legs_meet_although_the_files_masks_keep_them_from_it(tmp_path):
    spec = mujoco.MjSpec.from_file(str(MODELS / "humanoid.xml"))
    for geom in spec.geoms:
        geom.conaffinity = 0
    (tmp_path / "masked.xml").write_text(spec.to_xml())
    model = model_of("robot=custom", f"robot.path={tmp_path / 'masked.xml'}")
    assert legs_meet(model, "{}_hip_roll", 0.15) and not legs_meet(model, "{}_hip_roll", 0)


def test_shins_without_colliders_get_some_that_weigh_nothing():
    g1 = real_robot("../public_robots/g1_12dof/g1_12dof_novis.urdf")
    model, bare = model_of(*g1), model_of(*g1, "robot.collisions=all")
    crossed = {"left_hip_roll_joint": -0.3, "right_hip_roll_joint": 0.3}
    assert {"left_knee_link", "right_knee_link"} in touching(model, (0, 0, 1), **crossed)
    assert not touching(bare, (0, 0, 1), **crossed) and not touching(model, (0, 0, 1))
    np.testing.assert_array_equal(model.body_inertia, bare.body_inertia)


def test_a_load_that_overlaps_the_legs_does_not_push_them_away():
    model = model_of("task.scene.load={shape:box,size:[0.3,0.2,0.05],attach_to:trunk,mass:1}")
    assert not touching(model, (0, 0, 1))


@pytest.mark.slow
def test_mjx_gets_capsules_that_lie_inside_g1s_meshes_and_keep_its_legs_apart():
    real_robot("unitree_g1")
    model = model_of("robot=g1")
    fitted = for_mjx(model)
    assert not ENGINES["mjx"].problems(model) and legs_meet(fitted, "{}_hip_roll_joint", 0.25)
    theirs, ours = (geometry.posed(each, model.key("home").qpos) for each in (model, fitted))
    for geom in simplified_geoms(model):
        outer, inner = geometry.outline(model, theirs, geom), geometry.outline(fitted, ours, geom)
        assert (inner[:, :3] + inner[:, 3:] < outer[:, :3].max(axis=0) + 2e-3).all()
        assert (inner[:, :3] - inner[:, 3:] > outer[:, :3].min(axis=0) - 2e-3).all()


def test_mjx_takes_a_robot_of_boxes_and_cylinders_beside_a_pillar():
    pillar = "task.scene.pillar={shape:cylinder,size:[0.1,1],pos:[2,0,1],motion:fixed}"
    model = model_of(pillar)
    assert not ENGINES["mjx"].problems(model)
    assert {"trunk", "pillar"} in touching(for_mjx(model), (1.75, 0, 0))


@pytest.mark.slow
def test_mjx_solves_for_the_deepest_contacts_alone_and_still_fills_in_contact_sensors():
    env = env_of("task=walking", "physics=mjx", WALL, "task.contacts.hit.first=trunk", worlds=1)
    assert len(mjx.make_data(for_mjx(env.scene.model), impl="jax")._impl.contact.dist) == 4 + 12
    state = jax.eval_shape(env.reset, np.zeros(2, np.uint32))
    after = jax.eval_shape(env.step, state, np.zeros((1, env.action_size), np.float32))
    assert after.worlds.state.physics.sensordata.shape == (1, env.scene.model.nsensordata)


@pytest.mark.parametrize(("roll", "apart"), [(0.3, True), (1.6, True), (2.4, False), (3, False)])
def test_a_thigh_is_out_of_the_trunks_reach_only_if_no_pose_brings_them_together(roll, apart):
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><compiler angle="radian"/><worldbody><body><freejoint/>
          <geom type="cylinder" size="0.05 0.2" euler="0 1.57 0"/>
          <body pos="0.1 0.05 0"><joint axis="1 0 0" range="{-roll} {roll}"/><geom size="0.01"/>
            <body pos="0 0.08 0"><joint axis="0 1 0" range="-1 4"/>
              <geom type="capsule" size="0.015" fromto="0 0 0 0 0 -0.2"/>
        </body></body></body></worldbody></mujoco>"""
    )
    poses = np.random.default_rng(0).uniform(*model.jnt_range[1:].T, (500, 2))
    assert any(geometry.posed(model, [*model.qpos0[:7], *pose]).ncon for pose in poses) != apart
    assert out_of_reach(model, geometry.posed(model, [*model.qpos0[:7], 0.2, 1]), 1) == (
        [3] if apart else []
    )
