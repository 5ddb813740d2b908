"""Finding a robot's file and reading it into an editable MjSpec."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco

import rlpipe.tasks
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError, suggest
from rlpipe.robots.load import bounds
from rlpipe.robots.load.inertia import repair_inertias
from rlpipe.robots.load.urdf import read_urdf


def locate(config: RobotConfig) -> Path:
    """The path of the robot's file. A Menagerie robot is downloaded if it is not on disk yet."""
    if config.path:
        path = Path(config.path).expanduser()
        if not path.is_file():
            beside = [file.name for file in path.parent.glob("*") if file.is_file()]
            raise UserError(f"robot.path: there is no file {path}. {suggest(path.name, beside)}")
        return path.resolve()
    if config.builtin:
        return builtin_file(config.builtin, "robot.builtin")
    import mujoco_menagerie

    try:
        robot = mujoco_menagerie.get(config.menagerie or "")
        return robot.xml(robot.default_model).resolve()
    except (mujoco_menagerie.MenagerieError, OSError) as error:
        raise UserError(
            f"Cannot get {config.menagerie} from MuJoCo Menagerie: {error}\n"
            "Without a network, set MENAGERIE_ROOT to a folder that holds the robot's folder."
        ) from None


def builtin_file(name: str, key: str) -> Path:
    """The file of a model that ships with rlpipe. An error names the config `key`."""
    models = {path.stem: path for path in Path(rlpipe.tasks.__file__).parent.glob("models/*.xml")}
    if name not in models:
        raise UserError(f"{key}: no such model. {suggest(name, models)}")
    return models[name]


def load(path: Path, config: RobotConfig, scratch: Path, changes: list[str]) -> mujoco.MjSpec:
    """Read MJCF or URDF into a spec that compiles, with absolute asset paths and named parts."""
    root = _parse(path)
    attached = bounds.require_bounded(root, path)
    try:
        if root.tag == "robot":
            spec = read_urdf(root, path, config, scratch, changes)
        elif path.suffix == ".xml":
            spec = mujoco.MjSpec.from_file(str(path))
        else:  # MuJoCo picks its reader by the suffix, and knows neither .mjcf nor .XML
            virtual = f"{path}.xml"
            spec = mujoco.MjSpec.from_file(virtual, include={virtual: ET.tostring(root, "utf-8")})
    except ValueError as error:
        raise UserError(f"MuJoCo cannot read {path}: {error}") from None
    bounds.require_plain_names(spec, path)
    _find_assets(spec, path, attached)
    _name_everything(spec)
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    repair_inertias(spec, changes)
    bounds.require_supported(compile_spec(spec), path)
    return spec


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a spec. Raises a UserError with MuJoCo's message if that fails."""
    try:
        return spec.compile()
    except ValueError as error:
        raise UserError(f"MuJoCo cannot compile the model '{spec.modelname}': {error}") from None


def file_assets(spec: mujoco.MjSpec) -> Iterator[tuple[Any, str]]:
    """Each asset that comes from a file, and the folder that its path starts from."""
    for asset in (*spec.meshes, *spec.hfields, *spec.skins):
        if asset.file:
            yield asset, asset.compiler.meshdir
    for asset in spec.textures:
        if asset.file:
            yield asset, asset.compiler.texturedir


def _parse(path: Path) -> ET.Element:
    root = bounds.parse(path)
    if any("xacro" in element.tag for element in root.iter()) or path.suffix == ".xacro":
        raise UserError(
            f"{path} is a xacro template. Expand it first: xacro {path.name} > robot.urdf"
        )
    if root.tag not in ("mujoco", "robot"):
        raise UserError(f"{path} starts with <{root.tag}>; MJCF has <mujoco>, URDF has <robot>.")
    return root


def _find_assets(spec: mujoco.MjSpec, path: Path, attached: dict[str, Path]) -> None:
    """Make the assets' paths absolute, and refuse those that are missing or too large.

    An attached model's paths start from its own folder, which `attached` has by name prefix.
    """

    def model_folder(asset: Any) -> Path:
        prefixes = [prefix for prefix in attached if asset.name.startswith(prefix)]
        is_own = asset.compiler is spec.compiler or not prefixes
        return path.parent if is_own else attached[max(prefixes, key=len)]

    missing, files, faces = [], [], []
    for asset, folder in file_assets(spec):
        written = Path(asset.file.replace("\\", "/"))
        file = model_folder(asset) / folder / (written.name if spec.strippath else written)
        asset.name = asset.name or file.stem
        asset.file = str(file)
        if file.is_file():
            files.append(file)
        else:
            missing.append(f"  {asset.name}: {file}")
    spec.strippath = False
    for texture in spec.textures:
        start = model_folder(texture) / texture.compiler.texturedir
        texture.cubefiles = [str(start / file) if file else "" for file in texture.cubefiles]
        faces += [Path(file) for file in texture.cubefiles if file]
    missing += [f"  a cube's face: {file}" for file in faces if not file.is_file()]
    if missing:
        raise UserError(
            f"{path} names mesh or texture files that are missing. Put them there, or correct "
            "the paths or <compiler meshdir>:\n" + "\n".join(missing)
        )
    bounds.require_small_assets(path, files + faces)
    textures, heights = (
        [Path(a.file) for a in kind if a.file] for kind in (spec.textures, spec.hfields)
    )
    bounds.require_small_images(path, textures + faces, heights)


def _name_everything(spec: mujoco.MjSpec) -> None:
    """Name the unnamed parts. Reports and overrides go by name, since ids shift with edits."""
    for index, body in enumerate(spec.bodies):
        body.name = body.name or f"body{index}"
        for kind, parts in (("joint", body.joints), ("geom", body.geoms), ("site", body.sites)):
            for number, part in enumerate(parts):
                part.name = part.name or f"{body.name}_{kind}_{number}"
    for kind, parts in (("actuator", spec.actuators), ("sensor", spec.sensors)):
        for number, part in enumerate(parts):
            part.name = part.name or f"{kind}_{number}"
