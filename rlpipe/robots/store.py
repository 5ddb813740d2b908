"""A run's own copy of its model: scene.xml, assets/ and robot.json."""

import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco

from rlpipe.errors import UserError
from rlpipe.robots.description import Description
from rlpipe.robots.source import compile_spec, file_assets

SCENE, ASSETS, DESCRIPTION = "scene.xml", "assets", "robot.json"


def save(spec: mujoco.MjSpec, description: Description, folder: Path) -> None:
    (folder / ASSETS).mkdir(parents=True)
    cubes = [texture for texture in spec.textures if any(texture.cubefiles)]
    for texture in cubes:
        start = Path(spec.modelfiledir, spec.compiler.texturedir)
        texture.cubefiles = [str(start / file) if file else "" for file in texture.cubefiles]
    files = [asset.file for asset, _ in file_assets(spec)]
    files += [file for texture in cubes for file in texture.cubefiles if file]
    compile_spec(spec)
    root = ET.fromstring(spec.to_xml())
    copies: dict[str, str] = {}
    for element in root.iter():
        for key, file in element.items():
            if key.startswith("file") and file in files:
                copies.setdefault(file, f"{ASSETS}/{len(copies)}_{Path(file).name}")
                element.set(key, copies[file])
        if element.tag == "compiler":
            for key in ("meshdir", "texturedir", "assetdir"):
                element.attrib.pop(key, None)
    for file, copy in copies.items():
        shutil.copyfile(file, folder / copy)
    ET.ElementTree(root).write(folder / SCENE, encoding="utf-8")
    (folder / DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")


def load_spec(folder: Path) -> mujoco.MjSpec:
    try:
        return mujoco.MjSpec.from_file(str(folder / SCENE))
    except ValueError as error:
        raise UserError(f"The model in {folder} is damaged: {error}") from None


def load_description(folder: Path) -> Description:
    return Description.model_validate_json((folder / DESCRIPTION).read_bytes())
