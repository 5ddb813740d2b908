"""Reading a URDF, as ROS packages ship it, into an MjSpec."""

import os
import shutil
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import mujoco

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots.load.bounds import require_small_assets
from rlpipe.robots.load.inertia import MOMENTS, repair_urdf_tensors
from rlpipe.robots.load.joint_limits import place_locked, read_limits
from rlpipe.robots.names import some

VISUAL_GROUP, HIDDEN_GROUP = 2, 3


def read_urdf(
    root: ET.Element, path: Path, config: RobotConfig, scratch: Path, changes: list[str]
) -> mujoco.MjSpec:
    """Convert the parsed URDF `root` to a spec. Meshes are copied or converted into `scratch`."""
    dropped, missing = [], []
    staged: dict[Path, Path | None] = {}
    _drop_empty_shapes(root, changes)
    locks = read_limits(root, config.joint_range, changes)
    _keep_massless(root)
    repair_urdf_tensors(root, changes)
    for link in root.findall("link"):
        for shape in (*link.findall("visual"), *link.findall("collision")):
            mesh = shape.find("geometry/mesh")
            if mesh is None:
                continue
            written = mesh.get("filename", "")
            file = _resolve(written, path, config.packages)
            if file and file.suffix.lower() == ".dae" and shape.tag == "visual":
                file = None  # these are slow to convert, and often too fine to draw in software
            if file and file not in staged:
                require_small_assets(path, [*staged, file])
                staged[file] = stage_mesh(file, scratch / f"{file.stem}_{len(staged)}")
            if file and staged[file]:
                mesh.set("filename", str(staged[file]))
            elif shape.tag == "visual":
                link.remove(shape)
                dropped.append(Path(written).name)
            else:
                cause = "cannot be read; convert it to STL or OBJ" if file else "is missing"
                if not file and "%" in written:
                    cause += " (%20 stands for a space in a URI, and not in a plain path)"
                missing.append(f"  link {link.get('name')}: {written} {cause}")
    if missing:
        raise UserError(
            f"Collision meshes of {path}:\n" + "\n".join(missing) + "\nIf a package is elsewhere, "
            "set robot.packages.NAME=FOLDER or ROS_PACKAGE_PATH."
        )
    if dropped:
        changes.append(
            f"Left out {len(dropped)} visual meshes that are missing or that MuJoCo cannot read, "
            f"such as {dropped[0]}; their links are drawn by their colliders."
        )
    _set_compiler(root)
    spec = mujoco.MjSpec.from_string(ET.tostring(root, encoding="unicode"))
    place_locked(spec, locks)
    for body in spec.bodies:
        visuals = [geom for geom in body.geoms if not (geom.contype or geom.conaffinity)]
        for geom in body.geoms:
            geom.group = VISUAL_GROUP if geom in visuals or not visuals else HIDDEN_GROUP
    return spec


def _drop_empty_shapes(root: ET.Element, changes: list[str]) -> None:
    """Remove shapes of size zero, which are common placeholders that MuJoCo refuses."""
    emptied = []
    for link in root.findall("link"):
        for shape in (*link.findall("visual"), *link.findall("collision")):
            sizes = [
                number
                for primitive in shape.findall("geometry/*")
                for key in ("size", "radius", "length")
                for number in primitive.get(key, "").split()
            ]
            if any(float(number) == 0 for number in sizes):
                link.remove(shape)
                emptied.append(link.get("name", ""))
    if emptied:
        changes.append(f"Left out the shapes of size zero in {some(dict.fromkeys(emptied))}.")


def _keep_massless(root: ET.Element) -> None:
    """Give fixed links without <inertial> zero mass, as URDF defines it.

    MuJoCo would give their shapes the density of water. That estimate is kept for links that move,
    which need a mass, and for files that state no mass at all.
    """
    if root.find("link/inertial") is None:
        return
    joints = [joint for joint in root.findall("joint") if joint.get("type") != "fixed"]
    moving = {child.get("link") for joint in joints for child in joint.findall("child")}
    for link in root.findall("link"):
        if link.find("inertial") is None and link.get("name") not in moving:
            inertial = ET.SubElement(link, "inertial")
            ET.SubElement(inertial, "mass", value="0")
            ET.SubElement(inertial, "inertia", dict.fromkeys(MOMENTS, "0"))


def _resolve(written: str, urdf: Path, packages: Mapping[str, str]) -> Path | None:
    """The file that a <mesh> names, or None. As in ROS, a URI is percent-decoded; a path is not."""
    scheme, _, name = written.replace("\\", "/").rpartition("://")
    if scheme:
        name = unquote(name)
    if scheme in ("package", "model"):
        package, _, inside = name.partition("/")
        ros = [Path(p) for p in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if p]
        folders = [Path(packages[package]).expanduser()] if package in packages else []
        folders += [parent / package for parent in (*urdf.parents, *ros)]
        folders += urdf.parents[:3]  # a package's folder is often renamed when it is copied
        candidates = [folder / inside for folder in folders]
    else:
        candidates = [folder / name for folder in urdf.parents[:2]]
    return next((file.resolve() for file in candidates if file.is_file()), None)


def stage_mesh(file: Path, stem: Path) -> Path | None:
    """Copy or convert a mesh to a file at `stem` that MuJoCo can read. None if that fails."""
    copy = Path(shutil.copyfile(file, f"{stem}{file.suffix.lower()}"))
    if _readable(copy):
        return copy
    import trimesh

    converted = Path(f"{stem}_converted.stl")
    try:  # ASCII STL, PLY, GLB and DAE
        trimesh.load(file, force="mesh").export(converted)
    except Exception:  # each of trimesh's loaders fails in its own way
        return None
    return converted if _readable(converted) else None


def _readable(file: Path) -> bool:
    probe = mujoco.MjSpec()
    probe.add_mesh(name="probe", file=str(file))
    try:
        probe.compile()
    except ValueError:
        return False
    return True


def _set_compiler(root: ET.Element) -> None:
    extension = root.find("mujoco")
    if extension is None:
        extension = ET.SubElement(root, "mujoco")
    compiler = extension.find("compiler")
    if compiler is None:
        compiler = ET.SubElement(extension, "compiler")
    compiler.attrib.update(discardvisual="false", fusestatic="false", strippath="false")
