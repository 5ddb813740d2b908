"""Models that are attached to a robot, by its own file or as an entity."""

import mujoco
import pytest
from PIL import Image
from support import config_of, plan_of

from rlpipe.robots.load.source import load
from rlpipe.scene import store

TETRAHEDRON = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def test_an_attached_model_takes_its_assets_from_its_own_folder(tmp_path):
    chain = [(tmp_path, "arm"), (tmp_path / "arm", "hand"), (tmp_path / "arm/hand", None)]
    for size, (folder, part) in enumerate(chain, 1):
        (folder / "assets").mkdir(parents=True)
        (folder / "assets/link.obj").write_text(TETRAHEDRON.format(size))
        Image.new("RGB", (size, size)).save(folder / "assets/face.png")
        model = f'<model name="part" file="{part}/robot.xml"/>' if part else ""
        attach = f'<attach model="part" body="link" prefix="{part}_"/>' if part else ""
        (folder / "robot.xml").write_text(
            f"""<mujoco><compiler assetdir="assets"/><asset><mesh file="link.obj"/>{model}
            <texture name="skin" type="cube" fileup="face.png"/></asset>
            <worldbody><body name="link"><joint/><geom type="mesh" mesh="link"/>{attach}</body>
            </worldbody></mujoco>"""
        )
    ours = load(tmp_path / "robot.xml", config_of().robot, tmp_path, []).compile()
    assert ours.body_mass[1:] == pytest.approx([1000 * size**3 / 6 for size in (1, 2, 3)])
    plain = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    assert ours.tex_width.tolist() == plain.tex_width.tolist() == [1, 2, 3]


def test_damping_for_the_legs_need_not_match_a_joint_of_a_carried_arm():
    folder = plan_of("task=walking_arm", "robot=quadruped", "robot.damping={.*knee.*:0.3}")[1]
    model, info = store.load_spec(folder).compile(), store.load_description(folder).agents[0]
    assert [model.joint(name).damping[0] for name in info.damped] == [0.3] * 4
    assert "arm_elbow" in info.joints
