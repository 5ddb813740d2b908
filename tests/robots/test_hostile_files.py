"""Small files that would crash MuJoCo or use up the machine are refused, under a cap on both."""

import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from rlpipe.config.compose import compose
from rlpipe.robots.load.source import load

READER = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
from rlpipe.config.compose import compose
from rlpipe.config.validate import updated
from rlpipe.errors import UserError
from rlpipe.scene.build import build_model
from rlpipe.scene.motion.formats import read_recording
from types import SimpleNamespace

config = compose(["robot=custom", "robot.path=x"])
for file in map(Path, sys.argv[1:]):
    try:
        if file.stem == "entity":
            scene = {"thing": {"path": str(file)}}
            with_thing = updated(compose(["task=cartpole"]), {"task.scene": scene})
            build_model(with_thing.environment, Path("model"))
        elif file.suffix in (".xml", ".urdf"):
            build_model(updated(config, {"robot.path": str(file)}).environment, Path("model"))
        else:
            read_recording(file, SimpleNamespace(floats=True, joints=[], joint_names=[]))
        print(json.dumps([file.name, "accepted"]), flush=True)
    except UserError as error:
        print(json.dumps([file.name, str(error)]), flush=True)
"""
BODY = '<body name="a"><joint name="j"/><geom size="1"/>{}</body>'


def mjcf(world="", asset="", more=""):
    return f"<mujoco><asset>{asset}</asset><worldbody>{world}</worldbody>{more}</mujoco>"


def attaching(file, times=1):
    copies = "".join(f'<attach model="m" prefix="p{n}"/>' for n in range(times))
    return mjcf(copies, f'<model name="m" file="{file}"/>')


def urdf(pairs, more=""):
    links = "".join(f'<link name="l{n}"/>' for n in {n for pair in pairs for n in pair})
    joints = "".join(
        f'<joint name="j{n}" type="fixed"><parent link="l{a}"/><child link="l{b}"/></joint>'
        for n, (a, b) in enumerate(pairs)
    )
    return f'<robot name="r">{links}{joints}{more}</robot>'


def nested(count, depth, inner):
    return f'<replicate count="{count}">' * depth + inner + "</replicate>" * depth


def npz(shape, dtype="<f8", name="qpos"):
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr(f"{name}.npy", header.getvalue())
    return archive.getvalue()


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def gmr(value):
    return pickle.dumps(dict.fromkeys(("root_pos", "root_rot", "dof_pos"), value))


DOUBLING = "".join(
    f'<body name="b{n + 1}"><attach body="b{n}" prefix="x{n}"/>'
    f'<attach body="b{n}" prefix="y{n}"/></body>'
    for n in range(40)
)
SENSORS = "<sensor>" + '<jointpos joint="j"/>' * 5000 + "</sensor>"
HUGE, RECONSTRUCT = (10**6, 10**5), np.zeros(0).__reduce__()[0]
HELPERS = {
    "other.xml": attaching("circle.xml"),
    "big.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 30000, 30000),
    "level0.xml": mjcf('<body><geom size="1"/></body>'),
    **{f"level{n + 1}.xml": attaching(f"level{n}.xml", 10) for n in range(9)},
}
FILES = {
    "self.xml": (attaching("self.xml"), "attaches itself: self.xml -> self.xml"),
    "circle.xml": (attaching("other.xml"), "circle.xml -> other.xml -> circle.xml"),
    "entity.xml": (attaching("entity.xml"), "attaches itself"),
    "include.xml": (
        '<mujoco><include file="include.xml"/></mujoco>',
        "includes or attaches itself",
    ),
    "own_body.xml": (mjcf(BODY.format('<attach body="a" prefix="p"/>')), "'a' attaches itself"),
    "doubling.xml": (mjcf(f'<body name="b0"/>{DOUBLING}'), "more bodies"),
    "levels.xml": (attaching("level9.xml"), "more bodies"),
    "replicate.xml": (mjcf(nested(1000, 3, '<geom size="1"/>')), "or more"),
    "empty_replicate.xml": (mjcf(nested(2 * 10**9, 1, "")), "more elements"),
    "sensors.xml": (mjcf(nested(150, 1, BODY.format("")), more=SENSORS), "more elements"),
    "deep.xml": (mjcf("<body>" * 5000 + "</body>" * 5000), "over 250 deep"),
    "texture.xml": (
        mjcf(asset='<texture name="t" type="2d" builtin="flat" width="25000" height="25000"/>'),
        "built-in textures",
    ),
    "sky.xml": (
        mjcf(asset='<texture type="skybox" builtin="flat" width="9000" height="1"/>'),
        "built-in textures",
    ),
    "png.xml": (mjcf(asset='<texture type="2d" file="big.png"/>'), "texture files"),
    "cube.xml": (mjcf(asset='<texture name="t" fileup="big.png"/>'), "texture files"),
    "hfield.xml": (
        mjcf(asset='<hfield name="h" nrow="40000" ncol="40000" size="1 1 1 1"/>'),
        "height fields",
    ),
    "hfield_png.xml": (mjcf(asset='<hfield file="big.png" size="1 1 1 1"/>'), "height fields"),
    "mesh.xml": (
        mjcf(asset='<mesh name="m" builtin="supersphere" params="30000 1 1"/>'),
        "built-in meshes",
    ),
    "cable.xml": (
        mjcf('<composite type="cable" curve="s" count="1000000 1 1" size="1"/>'),
        "or more",
    ),
    "flex.xml": (
        mjcf('<flexcomp name="f" type="grid" count="900 900 900" dim="3"/>'),
        "has flexes",
    ),
    "arena.xml": (mjcf(more='<size memory="900G"/>'), 'memory="900G"'),
    "keys.xml": (mjcf(more='<size nkey="1000000000"/>'), "nkey="),
    "numeric.xml": (
        mjcf(more='<custom><numeric name="n" size="2000000000"/></custom>'),
        "custom fields",
    ),
    "newline.xml": (mjcf(BODY.format("").replace('"j"', '"j\nk"')), r"'j\nk' has a line break"),
    "newline.urdf": (urdf([(0, 1)]).replace("l1", "l&#10;1"), "has a line break"),
    "loop.urdf": (urdf([(0, 1), (1, 2), (2, 1)]), "its own ancestor"),
    "chain.urdf": (urdf([(n, n + 1) for n in range(900)]), "over 250 deep"),
    "size.urdf": (urdf([(0, 1)], more='<mujoco><size njmax="900000"/></mujoco>'), "njmax="),
    "huge.npz": (npz(HUGE), "declares the shape (1000000, 100000)"),
    "hollow.npz": (npz((10**12,), "<U0", "joint_names"), "the limit is"),
    "ndarray.pkl": (gmr(Call(np.ndarray, (HUGE,))), "does not hold"),
    "reconstruct.pkl": (gmr(Call(RECONSTRUCT, (np.ndarray, HUGE, b"b"))), "has the shape (0,)"),
    "state.pkl": (
        gmr(Call(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, HUGE, np.dtype(float), False, b""))),
        "damaged",
    ),
    "lists.pkl": (gmr([[[0.0] * 3000] * 3000] * 3000), "the limit is"),
    "bytes.pkl": (b"\x80\x04\x8e" + struct.pack("<Q", 10**11), "damaged"),
    "memo.pkl": (b"\x80\x04Nr" + struct.pack("<I", 2**31) + b".", "damaged"),
    "199MB.csv": (None, "80 MB for text"),
    "lines.csv": ("0,0\n" * 600_000, "500,000 lines"),
    "cells.csv": (("0," * 999 + "0\n") * 6000, "5,000,000 cells"),
    "one_line.csv": ("0," * 10**6, "a line of over"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for name, content in (HELPERS | {name: file[0] or "" for name, file in FILES.items()}).items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    os.truncate(folder / "199MB.csv", 199 * 10**6)
    ended = subprocess.run(
        [sys.executable, "-c", READER, *FILES],
        cwd=folder,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    return dict(map(json.loads, ended.stdout.splitlines())), ended


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused_with_its_cause(answers, name):
    said, ended = answers
    assert name in said, f"the reader ended with {ended.returncode}: {ended.stderr[-1000:]}"
    assert FILES[name][1] in said[name]


def test_includes_attachments_and_replicas_of_ordinary_size_load(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/leg.xml").write_text(mjcf(BODY.format("")))
    (tmp_path / "parts/legs.xml").write_text(attaching("leg.xml", 3))
    (tmp_path / "parts/all.xml").write_text('<mujoco><include file="legs.xml"/></mujoco>')
    world = nested(10, 2, '<geom size="1"/>') + BODY.format("")
    world += '<body name="b"><attach body="a" prefix="copy_"/></body>'
    (tmp_path / "robot.xml").write_text(mjcf(world, more='<include file="parts/all.xml"/>'))
    model = load(tmp_path / "robot.xml", compose([]).robot, tmp_path, []).compile()
    assert (model.njnt, model.ngeom) == (5, 105)
