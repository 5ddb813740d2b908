import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh
import yaml
from support import ROBOTS, config_of, plan_of, real_robot

from rlpipe import tasks
from rlpipe.config.compose import Sources, compose
from rlpipe.errors import UserError
from rlpipe.physics.collisions import shape
from rlpipe.physics.traits import ENGINES
from rlpipe.prepare.folder import planned, prepare
from rlpipe.robots.geometry import collision_pairs
from rlpipe.robots.load.source import load
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store
from rlpipe.scene.build import build_model
from rlpipe.scene.report import inferred_config, write_robot_file
from rlpipe.scene.scene import open_scene

MODELS = Path(tasks.__file__).parent / "models"
UR5E, PANDA = "ur5e_gripper/ur5e_gripper.xml", "panda_description/urdf/panda_arm_hand.urdf"


def scene_of(*overrides):
    config, model = plan_of(*overrides)
    return open_scene(model, config.environment)


def settled(scene, seconds):
    data = mujoco.MjData(scene.model)
    mujoco.mj_resetDataKeyframe(scene.model, data, scene.model.key("home").id)
    mujoco.mj_step(scene.model, data, round(seconds / scene.model.opt.timestep))
    return data


def hexapod_urdf():
    """Six legs with meaningless names, knees that cannot be straight, and a massless link."""
    inertial = (
        '<inertial><mass value="{}"/><inertia ixx="{i}" iyy="{i}" izz="{i}" '
        'ixy="0" ixz="0" iyz="0"/></inertial>'
    )
    rod = (
        '<collision><origin xyz="0 0 -0.1"/>'
        '<geometry><cylinder radius="0.01" length="0.16"/></geometry></collision>'
    )
    joint = (
        '<joint name="j{0}" type="revolute"><parent link="{1}"/><child link="{0}"/>'
        '<origin xyz="{2}"/><axis xyz="{3}"/>'
        '<limit effort="25" velocity="20" lower="{4}" upper="{5}"/></joint>'
    )
    parts = [f'<link name="hull">{inertial.format(6, i=0.1)}</link>']
    for n, (x, y) in enumerate((x, y) for x in (0.3, 0, -0.3) for y in (0.12, -0.12)):
        parts += [
            f'<link name="a{n}"/>',
            f'<link name="b{n}">{inertial.format(0.6, i=0.003)}{rod}</link>',
            f'<link name="c{n}">{inertial.format(0.2, i=0.002)}{rod}</link>',
            f'<link name="d{n}"><collision><geometry><sphere radius="0.02"/>'
            "</geometry></collision></link>",
            joint.format(f"a{n}", "hull", f"{x} {y} 0", "1 0 0", -0.7, 0.7),
            joint.format(f"b{n}", f"a{n}", "0 0 0", "0 1 0", -1, 3),
            joint.format(f"c{n}", f"b{n}", "0 0 -0.2", "0 1 0", -2.7, -0.8),
            f'<joint name="f{n}" type="fixed"><parent link="c{n}"/><child link="d{n}"/>'
            '<origin xyz="0 0 -0.2"/></joint>',
        ]
    return f'<robot name="six">{"".join(parts)}</robot>'


def test_the_quadruped_is_a_12_kg_robot_that_stands():
    scene = scene_of("task=walking")
    assert scene.model.body_mass.sum() == pytest.approx(12)
    assert set(scene.robots[0].effort_limits) == {24, 36}
    assert settled(scene, 2).qpos[2] > 0.85 * scene.robots[0].info.height


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "base", "feet", "joints"),
    [
        ("unitree_go1/scene.xml", "trunk", 4, 12),
        ("unitree_g1/scene.xml", "pelvis", 2, 12),
        ("unitree_g1/scene_mjx.xml", "pelvis", 2, 12),
        ("ant/ant.xml", "torso", 4, 8),
    ],
)
def test_real_legged_robots_need_only_a_path(file, base, feet, joints):
    scene = scene_of("task=walking", *real_robot(file))
    robot, model = scene.robots[0], scene.model
    assert (robot.info.base, len(robot.info.feet), len(robot.joints)) == (base, feet, joints)
    assert model.actuator_trnid[robot.actuator_ids, 0].tolist() == robot.joint_ids.tolist()
    assert sorted(foot.offset for foot in robot.info.feet) == [0] * (feet // 2) + [0.5] * (
        feet // 2
    )
    assert not ENGINES["mjx"].problems(model) and robot.info.mirror
    assert settled(scene, 0.4).qpos[2] > 0.8 * robot.info.height


@pytest.mark.parametrize(
    ("file", "hand", "joints"), [(UR5E, "g_base", 6), (PANDA, "panda_hand", 7)]
)
def test_real_arms_need_only_a_path(file, hand, joints):
    scene = scene_of("task=reach", *real_robot(file))
    robot = scene.robots[0]
    assert (robot.info.hand, len(robot.joints)) == (hand, joints)
    np.testing.assert_allclose(
        settled(scene, 2).qpos[robot.qpos_ids], robot.default_pose, atol=0.06
    )


@pytest.mark.slow
def test_soft_feet_are_firmed_up_unless_the_user_keeps_them():
    for overrides, impedance in (([], 0.9), (["robot.foot_solimp=model"], 0.015)):
        scene = scene_of("task=walking", *real_robot("unitree_go1/scene.xml"), *overrides)
        assert scene.model.geom("FR").solimp[0] == impedance


def test_primitives_replace_meshes_without_changing_the_mass():
    stock = scene_of("task=reach", *real_robot(UR5E)).model
    fixes = ["robot.meshes=primitives", "robot.collisions=floor"]
    model = scene_of("task=reach", *real_robot(UR5E), *fixes).model
    np.testing.assert_allclose(model.body_mass, stock.body_mass)
    assert {shape(model, geom) for _, geom in collision_pairs(model)} == {
        "capsule",
        "box",
    }


@pytest.mark.slow
def test_what_mjx_rejects_is_listed_with_names_and_fixes():
    stock = [
        "task=walking",
        *real_robot("unitree_g1/scene.xml"),
        "robot.collisions=all",
        "robot.integrator=implicit",
    ]
    found = ENGINES["mjx"].problems(scene_of(*stock).model)
    assert set(found.values()) == {"robot.cylinders=capsules", "robot.integrator=implicitfast"}
    assert any("cylinder cannot collide with mesh (left_shoulder" in cause for cause in found)
    assert not ENGINES["mjx"].problems(scene_of(*stock, *found.values()).model)


def test_a_urdf_is_understood_by_its_structure(tmp_path):
    file = tmp_path / "six pattes é.urdf"
    file.write_text(hexapod_urdf(), encoding="utf-8-sig")
    scene = scene_of("task=walking", "robot=custom", f"robot.path={file}")
    info = scene.robots[0].info
    assert [foot.body for foot in info.feet] == [f"c{n}" for n in range(6)]
    assert [foot.offset for foot in info.feet] == [0.5, 0, 0, 0.5, 0.5, 0]  # a tripod gait
    assert settled(scene, 2).qpos[2] > 0.85 * info.height > 0.2


def test_urdf_links_without_inertia_or_size_weigh_nothing(tmp_path):
    placeholder = '<visual><geometry><box size="0 0 0"/></geometry></visual></link>'
    (tmp_path / "six.urdf").write_text(hexapod_urdf().replace("</link>", placeholder, 1))
    model = scene_of("robot=custom", f"robot.path={tmp_path / 'six.urdf'}").model
    assert model.body_mass.sum() == pytest.approx(6 + 6 * 0.8, abs=0.02)


def test_a_collider_may_be_a_dae_file(tmp_path):
    trimesh.creation.box([0.7, 0.2, 0.1]).export(tmp_path / "hull.DAE", "dae")
    collider = '<collision><geometry><mesh filename="hull.DAE"/></geometry></collision></link>'
    (tmp_path / "six.urdf").write_text(hexapod_urdf().replace("</link>", collider, 1))
    model = scene_of("robot=custom", f"robot.path={tmp_path / 'six.urdf'}").model
    assert np.ptp(model.mesh_vert, axis=0).max() == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("package://six/a%20b.stl", "a b.stl"),
        ("package://six/a b.stl", "a b.stl"),
        ("file://{folder}/a%2520b.stl", "a%20b.stl"),
        ("a%20b.stl", "a%20b.stl"),
    ],
)
def test_a_mesh_uri_is_percent_decoded_and_a_plain_path_is_not(tmp_path, written, file):
    mesh = f'<mesh filename="{written.format(folder=tmp_path)}"/>'
    link = f'<link name="l"><collision><geometry>{mesh}</geometry></collision></link>'
    (urdf := tmp_path / "r.urdf").write_text(f'<robot name="r">{link}</robot>')
    (scratch := tmp_path / "scratch").mkdir()
    for name, side in ({"a b.stl": 1, "a%20b.stl": 1} | {file: 2}).items():
        trimesh.creation.box([side] * 3).export(tmp_path / name)
    robot = plan_of("task=walking")[0].robot
    assert load(urdf, robot, scratch, []).compile().mesh_vert.max() == pytest.approx(1)
    (tmp_path / file).unlink()
    with pytest.raises(UserError, match=r"missing \(%20 stands" if "%" in written else "missing"):
        load(urdf, robot, scratch, [])


def test_a_strong_servo_on_a_light_link_gets_rotor_inertia(tmp_path):
    link = '<body pos="0 0 .05"><joint axis="{}" actuatorfrcrange="-10 10"/>'
    link += '<geom size=".01" pos="0 0 .03" mass=".02" contype="0" conaffinity="0"/>'
    chain = "".join(link.format(axis) for axis in ("0 0 1", "0 1 0", "1 0 0")) + "</body>" * 3
    (tmp_path / "arm.xml").write_text(f"<mujoco><worldbody>{chain}</worldbody></mujoco>")

    def top_speed(*overrides):
        path = f"robot.path={tmp_path / 'arm.xml'}"
        model = scene_of("task=reach", "robot=custom", path, *overrides).model
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.ctrl += 1
        mujoco.mj_step(model, data, 2)
        return np.abs(data.qvel).max()

    assert top_speed() < 100 < top_speed("robot.armature=model")


@pytest.mark.slow
def test_a_robot_that_leaves_its_contacts_to_a_scene_stands_on_its_primitives():
    scene = scene_of("task=walking", *real_robot("unitree_g1/g1_mjx.xml"))
    left, right = scene.robots[0].info.feet
    assert "left_foot2_collision" in left.geoms and "right_foot2_collision" in right.geoms
    assert all(name.endswith("_collision") for name in left.geoms + right.geoms)
    assert settled(scene, 0.5).qpos[2] > 0.9 * scene.robots[0].info.height


@pytest.mark.slow
@pytest.mark.parametrize(("whole_body", "waist"), [(False, 33.3 * 9.81 * 0.765), (True, 50 / 0.3)])
def test_a_waist_that_only_holds_its_pose_is_stiff(whole_body, waist):
    g1 = real_robot("unitree_g1/g1_mjx.xml")
    model = scene_of("task=walking", *g1, f"task.whole_body={whole_body}").model
    wanted = {"waist_roll": waist, "left_ankle_pitch": 50 / 0.3, "left_elbow": 25 / 0.3}
    found = {name: model.actuator(f"{name}_joint").gainprm[0] for name in wanted}
    assert found == pytest.approx(wanted, rel=0.03)


def test_a_robot_of_meshes_that_cannot_collide_stands_on_them(tmp_path):
    spec = mujoco.MjSpec.from_file(str(MODELS / "quadruped.xml"))
    model = spec.compile()
    for geom in spec.geoms:
        if model.geom_bodyid[geom.id]:
            box = trimesh.creation.box(2 * model.geom_aabb[geom.id, 3:])
            spec.add_mesh(name=f"box{geom.id}", uservert=box.vertices.ravel())
            geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, f"box{geom.id}"
            geom.fromto[0] = np.nan
            geom.pos, geom.quat = model.geom_pos[geom.id], model.geom_quat[geom.id]
            geom.contype = geom.conaffinity = 0
    (tmp_path / "meshes.xml").write_text(spec.to_xml())
    scene = scene_of("task=walking", "robot=custom", f"robot.path={tmp_path / 'meshes.xml'}")
    assert len(scene.robots[0].info.feet) == 4
    assert settled(scene, 0.5).qpos[2] > 0.8 * scene.robots[0].info.height


def test_an_mjcf_file_may_have_any_suffix(tmp_path, monkeypatch):
    monkeypatch.setattr("os.chdir", lambda _: pytest.fail("chdir would disturb other threads"))
    shutil.copy(MODELS / "quadruped.xml", tmp_path)
    (tmp_path / "SCENE.MJCF").write_text('<mujoco><include file="quadruped.xml"/></mujoco>')
    assert scene_of("robot=custom", f"robot.path={tmp_path / 'SCENE.MJCF'}").model.nu == 12


def test_the_stored_model_outlives_its_source(tmp_path):
    real_robot(PANDA)
    source = shutil.copytree(ROBOTS / "panda_description", tmp_path / "renamed päckage")
    config = config_of(
        "task=reach", "robot=custom", f"robot.path={source / 'urdf/panda_arm_hand.urdf'}"
    )
    changes = build_model(config.environment, tmp_path / "model").changes
    source.rename(tmp_path / "gone")
    assert store.load_spec((tmp_path / "model").rename(tmp_path / "mövéd")).compile().nmesh
    assert any("PD servos" in change for change in changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["terrain=flat"], ["terrain=rough"]),
        (["terrain=rough"], ["terrain=flat"]),
        (["terrain=stairs"], ["terrain=obstacles"]),
        (["terrain=rough"], ["terrain=rough", "terrain.levels=2", "terrain.max_slope=0.05"]),
    ],
)
def test_a_run_changes_its_ground_without_its_source(tmp_path, old, new):
    real_robot("unitree_go1")
    source = shutil.copytree(ROBOTS / "unitree_go1", tmp_path / "go1")
    robot = ["robot=custom", f"robot.path={source / 'scene.xml'}", "device=cpu"]
    run = RunFolder(tmp_path / "run")
    run.path.mkdir()
    prepare(config_of(*robot, *old), run)
    wanted = scene_of(*robot, *new).model
    changes = store.load_description(plan_of(*robot, *new)[1]).changes
    shutil.rmtree(source)
    with planned(config_of(*robot, *new), run) as plan:
        model = open_scene(plan.model, plan.config.environment).model
        assert store.load_description(plan.model).changes == changes
    for field in ("geom_type", "geom_pos", "hfield_data", "hfield_size", "body_mass", "key_qpos"):
        np.testing.assert_allclose(getattr(model, field), getattr(wanted, field), atol=1e-5)


@pytest.mark.parametrize(("task", "file"), [("walking", "ant/ant.xml"), ("reach", PANDA)])
def test_the_inferred_yaml_gives_the_same_robot(tmp_path, task, file):
    config, model = plan_of(f"task={task}", *real_robot(file))
    scene = open_scene(model, config.environment)
    (tmp_path / "robot").mkdir()
    (tmp_path / "robot/mine.yaml").write_text(
        yaml.safe_dump(inferred_config(config.robot, {}, "mine"))
    )
    config = compose([f"task={task}", "robot=mine"], Sources(str(tmp_path)))
    build_model(config.environment, tmp_path / "model")
    again = open_scene(tmp_path / "model", config.environment)
    assert again.robots[0].joints == scene.robots[0].joints
    np.testing.assert_allclose(again.model.key_qpos, scene.model.key_qpos, atol=1e-3)
    np.testing.assert_allclose(again.model.actuator_biasprm, scene.model.actuator_biasprm)


def test_the_inferred_yaml_finds_its_files_from_any_folder():
    robot = config_of("robot=custom", "robot.path=a.urdf", "+robot.packages.parts=ros").robot
    values, here = inferred_config(robot, {}, "mine"), Path.cwd()
    assert (values["path"], values["packages"]) == (f"{here}/a.urdf", {"parts": f"{here}/ros"})


def test_no_robot_file_is_overwritten(tmp_path):
    files = [write_robot_file({"kp": kp}, tmp_path, "mine") for kp in (1, 2, 3, 2)]
    assert [file.stem for file in files] == ["mine", "mine_new", "mine_new2", "mine_new"]
    assert [yaml.safe_load(file.read_text())["kp"] for file in files] == [1, 2, 3, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<mujoco><worldbody></mujoco>", "not well-formed.*line 1"),
        ("<sdf/>", "starts with <sdf>"),
        ('<robot xmlns:xacro="http://ros.org/wiki/xacro"><xacro:macro/></robot>', "xacro template"),
        (
            '<mujoco><asset><mesh file="a.stl"/><mesh file="b.stl"/></asset></mujoco>',
            r"(?s)a\.stl.*b\.stl",
        ),
        (
            '<robot name="r"><link name="l"><collision><geometry><mesh filename="package://p/m.stl"/></geometry></collision></link></robot>',
            r"(?s)link l: package://p/m\.stl is missing.*robot\.packages",
        ),
        ("<mujoco><worldbody><bodi/></worldbody></mujoco>", "bodi"),
        (
            "<mujoco><worldbody>"
            + "<body><freejoint/><geom size='1'/></body>" * 40
            + "</worldbody></mujoco>",
            "limits are 200",
        ),
        ((MODELS / "arm.xml").read_text(), r"robot\.feet.*task=reach"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_work_names_its_cause(tmp_path, text, message):
    (tmp_path / "robot.xml").write_text(text)
    with pytest.raises(UserError, match=message):
        build_model(
            config_of("robot=custom", f"robot.path={tmp_path / 'robot.xml'}").environment,
            tmp_path / "model",
        )


def test_guesses_can_be_overridden_and_typos_in_them_are_caught():
    robot = scene_of(
        "robot=humanoid",
        "robot.joints=['.*']",
        "robot.default_pose={left_elbow:-0.4}",
        "robot.kp=77",
    ).robots[0]
    assert dict(zip(robot.joints, robot.default_pose, strict=True))["left_elbow"] == -0.4
    assert set(robot.model.actuator_gainprm[:, 0]) == {77}
    with pytest.raises(UserError, match=r"robot\.feet.*left_foot\?"):
        scene_of("robot=humanoid", "robot.feet=[left_fot]")
