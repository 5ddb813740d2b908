"""A run's own copy of its model: scene.xml, assets/, robot.json, and any clip.npz or policy/."""

import hashlib
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco

from rlpipe.errors import UserError
from rlpipe.robots.description import Description
from rlpipe.robots.load.source import compile_spec, file_assets
from rlpipe.scene.motion.clip import FILE as CLIP
from rlpipe.scene.motion.clip import Clip, load_clip

SCENE, ASSETS, DESCRIPTION = "scene.xml", "assets", "robot.json"
POLICY = "policy"  # the checkpoint that `task.policy` names


def save(
    spec: mujoco.MjSpec, description: Description, folder: Path, clip: Clip | None = None
) -> None:
    """Write the model, with a copy of each file that it needs."""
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
    if clip:
        clip.save(folder)


def copy_policy(source: Path, folder: Path) -> None:
    """Copy the frozen policy of the model in `source`, if it has one, into a model's folder."""
    if (source / POLICY).exists():
        shutil.copytree(source / POLICY, folder / POLICY)


def load_spec(folder: Path) -> mujoco.MjSpec:
    """Read the scene in a model's folder."""
    try:
        return mujoco.MjSpec.from_file(str(folder / SCENE))
    except ValueError as error:
        raise UserError(f"The model in {folder} is damaged: {error}") from None


def load_movable(folder: Path) -> mujoco.MjSpec:
    """Read the scene with absolute paths to its assets, so that it can be saved elsewhere."""
    spec = load_spec(folder)
    for asset, _ in file_assets(spec):
        asset.file = str(folder.resolve() / asset.file)
    return spec


def load_description(folder: Path) -> Description:
    """Read what was inferred about the robots in a model's folder."""
    try:
        return Description.model_validate_json((folder / DESCRIPTION).read_bytes())
    except (OSError, ValueError):
        raise UserError(f"The model in {folder} is damaged: cannot read {DESCRIPTION}.") from None


def stored_clip(folder: Path) -> Clip | None:
    """The clip in a model's folder, if its task has one."""
    return load_clip(folder) if load_description(folder).clips else None


def fault(folder: Path) -> str | None:
    """The reason why the model in a folder does not load, or None if it loads."""
    try:
        stored_clip(folder)
        load_spec(folder).compile()
    except UserError as error:
        return str(error).splitlines()[0].rstrip(".")
    except ValueError as error:
        return f"The model in {folder} is damaged: {str(error).splitlines()[0]}"
    return None


def digest(folder: Path) -> str:
    """A checksum of the files that make up a model."""
    files = [
        folder / SCENE,
        folder / DESCRIPTION,
        *sorted((folder / ASSETS).glob("[0-9]*")),
        folder / CLIP,
        *sorted(folder.glob(f"{POLICY}/**/*")),
    ]
    sums = [hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()]
    return hashlib.sha256(b"".join(sums)).hexdigest()
