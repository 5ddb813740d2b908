"""Limits on what a model file may ask for, checked before MuJoCo expands or allocates it.

MuJoCo follows circular references and obeys any count, so a file of a few lines can crash it or
use up the machine's memory.
"""

import math
import re
import struct
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import mujoco

from rlpipe.errors import UserError

MAX_FILE_MB, MAX_ASSETS_MB, MAX_DOFS, MAX_GEOMS = 20, 500, 200, 5000
MAX_DEPTH = 250  # of bodies within bodies, and of elements within elements
MAX_FILE_DEPTH, MAX_NAME, MAX_ARENA_BYTES = 20, 500, 2**31
# Of a whole model, with all that it includes, attaches and replicates.
TOTALS = {
    "bodies": 1000,
    "geoms": MAX_GEOMS,
    "elements": 30_000,
    "files": 200,
    "bytes of XML": 5 * MAX_FILE_MB * 10**6,
    "pixels in built-in textures": 2**25,
    "pixels in texture files": 2**27,
    "points in height fields": 20_000_000,
    "vertices in built-in meshes": 20_000,
    "numbers in sensors and custom fields": 2_000_000,
}
KINDS = {"body": "bodies", "link": "bodies", "geom": "geoms", "collision": "geoms"}
# The largest value of an attribute, by its element and its name.
SETTINGS = {
    "size": {"njmax": 10_000, "nconmax": 100_000, "nstack": 2**28, "nuserdata": 10**6, "nkey": 1000}
    | {f"nuser_{kind}": 1000 for kind in ("body", "jnt", "geom", "site", "cam", "tendon")}
    | {"nuser_actuator": 1000, "nuser_sensor": 1000},
    "option": {"ccd_iterations": 10_000, "sdf_iterations": 10_000, "sdf_initpoints": 10_000},
    "lengthrange": {"inttotal": 1000},
    "global": {"offwidth": 16_384, "offheight": 16_384},
    "quality": {"shadowsize": 16_384, "numslices": 1000, "numstacks": 1000, "numquads": 1000},
    "camera": {"resolution": 4096**2},
    "general": {"actdim": 1000},
    "plugin": {"actdim": 1000},
}
STATEFUL = (
    "has flexes, plug-ins with state, or delayed actuators or sensors, whose state rlpipe cannot "
    "save. Remove them; for delays, set task.actuation.latency."
)
CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
BYTES = re.compile(r"\+?(\d{1,30})([KMGTPE]?)")
PNG = b"\x89PNG\r\n\x1a\n"


def parse(path: Path) -> ET.Element:
    """Parse a model file within the size limits, and return its root element."""
    if path.stat().st_size > MAX_FILE_MB * 1e6:
        raise UserError(f"{path} is over the limit of {MAX_FILE_MB} MB for a model file.")
    try:
        with path.open("rb") as stream:
            for count, (_, element) in enumerate(ET.iterparse(stream, ["start"])):
                if not count:
                    root = element
                require_within(path, Counter(elements=count), "elements")
    except (ET.ParseError, OSError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}. Fix the file there.") from None
    return root


def require_within(path: Path, totals: Counter[str], *kinds: str) -> None:
    """Refuse a model with more of anything, or of these kinds, than `TOTALS` allows."""
    for kind in kinds or totals:
        if totals[kind] > TOTALS[kind]:
            raise UserError(
                f"{path} makes {totals[kind]:,} or more {kind}, counting all that it includes, "
                f"attaches and replicates; the limit is {TOTALS[kind]:,}. Make the model smaller."
            )


def require_bounded(root: ET.Element, path: Path) -> dict[str, Path]:
    """Refuse an MJCF or URDF file that contains itself, or that expands past the limits.

    Returns the folder of each model that it attaches, by the prefix of that model's names.
    """
    expansion = _Expansion(path, (path,), Counter(), root.tag == "mujoco")
    expansion.measure(root)
    if root.tag == "robot":
        _require_tree(root, path)
    return expansion.folders


def require_small_assets(path: Path, files: Iterable[Path]) -> None:
    """Refuse a model whose asset files together are too large."""
    if sum(file.stat().st_size for file in files) > MAX_ASSETS_MB * 1e6:
        raise UserError(f"The assets of {path} are over the limit of {MAX_ASSETS_MB} MB.")


def require_small_images(path: Path, textures: Iterable[Path], heights: Iterable[Path]) -> None:
    """Refuse PNG files that are too large once they are decoded."""
    totals = {"pixels in texture files": textures, "points in height fields": heights}
    require_within(path, Counter({k: sum(map(_pixels, files)) for k, files in totals.items()}))


def require_plain_names(spec: mujoco.MjSpec, path: Path) -> None:
    """Refuse names that would not survive in the stored model, a config or a line of a log."""
    groups = (
        *(spec.bodies, spec.joints, spec.geoms, spec.sites, spec.cameras, spec.lights, spec.frames),
        *(spec.actuators, spec.sensors, spec.tendons, spec.equalities, spec.pairs, spec.excludes),
        *(spec.meshes, spec.hfields, spec.skins, spec.textures, spec.materials, spec.keys),
    )
    for name in (spec.modelname, *(part.name for group in groups for part in group)):
        if CONTROL_CHARACTER.search(name) or len(name) > MAX_NAME:
            raise UserError(
                f"{path}: the name {name[:60]!r} has a line break or another control character, "
                f"or is over {MAX_NAME} characters long. Rename it."
            )


def require_supported(model: mujoco.MjModel, path: Path) -> None:
    """Refuse a compiled model that is too large, or that has state which is not saved."""
    if model.nv > MAX_DOFS or model.ngeom > MAX_GEOMS:
        raise UserError(
            f"{path} has {model.nv} degrees of freedom and {model.ngeom} geoms; the limits are "
            f"{MAX_DOFS} and {MAX_GEOMS}. Remove what the task does not need."
        )
    depths = [0]
    for parent in model.body_parentid[1:]:
        depths.append(depths[parent] + 1)
    _require_shallow(path, max(depths))
    if model.nhistory or model.npluginstate or model.nflex:
        raise UserError(f"{path} {STATEFUL}")


class _Expansion:
    """Counts what one model expands to, without expanding it.

    `chain` holds the files that are being read, outermost first. `read` counts what has been
    parsed, for all models together. Only MJCF names other files: a URDF's <include> is Gazebo's.
    """

    def __init__(self, path: Path, chain: tuple[Path, ...], read: Counter[str], mjcf: bool) -> None:
        self.path, self.chain, self.read, self.mjcf = path, chain, read, mjcf
        self.models: dict[str, Counter[str]] = {}  # what each <model> expands to, by its name
        self.parts: dict[tuple[str, str], Counter[str]] = {}  # likewise, by tag and name
        self.included: dict[ET.Element, ET.Element] = {}  # the root that each <include> names
        self.references: Counter[str] = Counter()  # how often each name is mentioned
        self.so_far: Counter[str] = Counter()
        self.folders: dict[str, Path] = {}  # of the attached models, by prefix
        self.model_folders: dict[str, dict[str, Path]] = {}  # likewise, within each <model>

    def measure(self, root: ET.Element, depth: int = 0) -> Counter[str]:
        """The totals of the model whose root element this is."""
        self._follow(root, self.chain, depth)
        return self._totals(root, ())

    def _follow(self, element: ET.Element, chain: tuple[Path, ...], depth: int) -> None:
        """Read the files that an element and those in it name."""
        _require_shallow(self.path, depth)
        self.references.update(value for key, value in element.items() if key != "name")
        if self.mjcf and element.tag == "model":
            file, inner = self._open(element, chain)
            name = element.get("name", inner.get("model", ""))
            model = _Expansion(file, (*chain, file), self.read, inner.tag == "mujoco")
            self.models[name] = model.measure(inner, depth)
            self.model_folders[name] = {"": file.parent} | model.folders
        elif self.mjcf and element.tag == "include":
            file, self.included[element] = self._open(element, chain)
            chain = (*chain, file)
        for child in self.included.get(element, element):
            self._follow(child, chain, depth + 1)

    def _open(self, element: ET.Element, chain: tuple[Path, ...]) -> tuple[Path, ET.Element]:
        written = element.get("file", "").replace("\\", "/")
        places = [chain[-1].parent / written]
        if element.tag == "include":  # MuJoCo looks beside the model's own file first
            places.insert(0, self.path.parent / written)
        file = next((place.resolve() for place in places if place.is_file()), None)
        if file is None:
            raise UserError(f"{chain[-1]}: <{element.tag}> names {places[0]}, which is not a file.")
        if file in chain:
            circle = " -> ".join(step.name for step in (*chain[chain.index(file) :], file))
            raise UserError(f"{file} includes or attaches itself: {circle}. Remove that reference.")
        if len(chain) > MAX_FILE_DEPTH:
            raise UserError(f"{chain[0]} nests files over {MAX_FILE_DEPTH} deep. Merge some.")
        root = parse(file)
        elements = sum(1 for _ in root.iter())
        self.read.update({"files": 1, "bytes of XML": file.stat().st_size, "elements": elements})
        require_within(chain[0], self.read)
        return file, root

    def _totals(self, element: ET.Element, above: tuple[tuple[str, str], ...]) -> Counter[str]:
        """The totals of an element and its children. `above` has its ancestors' tags and names."""
        _require_settings(element, self.path)
        totals, own = _own_totals(element), (element.tag, element.get("name", ""))
        if element.tag in ("body", "joint", "geom", "site") and own[1]:
            totals["elements"] += self.references[own[1]]  # a copy gets its own sensors and motors
        if element.tag == "attach":
            totals += self._attached(element, above)
            for prefix, folder in self.model_folders.get(element.get("model", ""), {}).items():
                self.folders[element.get("prefix", "") + prefix] = folder
        self.so_far += totals
        for child in self.included.get(element, element):
            totals += self._totals(child, (*above, own))
        if element.tag == "replicate":
            copies = _product(element, "count")
            self.so_far += Counter({kind: (copies - 1) * n for kind, n in totals.items()})
            totals = Counter({kind: copies * n for kind, n in totals.items()})
        require_within(self.chain[0], self.so_far)
        self.parts[own] = totals
        return totals

    def _attached(self, attach: ET.Element, above: tuple[tuple[str, str], ...]) -> Counter[str]:
        """An upper bound on the totals of what an <attach> copies."""
        if "model" in attach.attrib:
            return self.models.get(attach.attrib["model"]) or sum(self.models.values(), Counter())
        tag = "body" if "body" in attach.attrib else "frame"
        source = tag, attach.get(tag, "")
        if source in above or source == ("body", "world"):
            raise UserError(
                f"{self.path}: the {tag} '{source[1]}' attaches itself. Move the <attach> out."
            )
        return self.parts.get(source, self.so_far)


def _own_totals(element: ET.Element) -> Counter[str]:
    """The totals of an element, without its children."""
    tag, totals = element.tag, Counter(elements=1)
    if tag in KINDS:
        totals[KINDS[tag]] = 1
    elif tag == "composite":
        links = max(_product(element, "count"), len(element.get("vertex", "").split()) // 3)
        totals.update(bodies=links, geoms=links, elements=3 * links)
    elif tag == "texture":
        width, flat = _product(element, "width"), element.get("type") == "2d"
        pixels = width * max(_product(element, "height"), 0 if flat else 6 * width)
        totals["pixels in built-in textures"] = pixels * max(_product(element, "nchannel") // 3, 1)
    elif tag == "hfield":
        totals["points in height fields"] = _product(element, "nrow") * _product(element, "ncol")
    elif tag == "mesh" and (shape := element.get("builtin")):
        used = {"cone": (0,), "supersphere": (0, 0), "supertorus": (0, 0), "wedge": (0, 1)}
        params = [*_numbers(element, "params"), 1, 1, 1]
        counts = (max(params[place], 1) for place in used.get(shape, (0, 1, 2)))
        totals["vertices in built-in meshes"] = math.prod(counts)
    elif key := {"numeric": "size", "user": "dim", "contact": "num"}.get(tag):
        totals["numbers in sensors and custom fields"] = _product(element, key)
    return totals


def _require_settings(element: ET.Element, path: Path) -> None:
    if element.tag in ("flex", "flexcomp") or _product(element, "nsample") > 0:
        raise UserError(f"{path} {STATEFUL}")
    limits = SETTINGS.get(element.tag, {})
    found = {key: (_product(element, key), limit) for key, limit in limits.items()}
    if memory := BYTES.fullmatch(element.get("memory", "").strip().upper()):
        found["memory"] = (
            int(memory[1]) * 1024 ** " KMGTPE".index(memory[2] or " "),
            MAX_ARENA_BYTES,
        )
    for key, (value, limit) in found.items():
        if value > limit:
            raise UserError(
                f'{path}: <{element.tag} {key}="{element.get(key)}"> is over the limit of '
                f"{limit:,}. Lower it, or leave it out."
            )


def _numbers(element: ET.Element, key: str) -> list[int]:
    """An attribute's first few numbers as counts. Other text is left for MuJoCo to report."""
    try:
        words = element.get(key, "").split(maxsplit=6)[:6]
        return [int(min(max(float(word), 0), 1e18)) for word in words]
    except ValueError:
        return []


def _product(element: ET.Element, key: str) -> int:
    numbers = _numbers(element, key)
    return math.prod(max(number, 1) for number in numbers) if any(numbers) else 0


def _pixels(file: Path) -> int:
    with file.open("rb") as stream:
        header = stream.read(24)
    is_png = len(header) == 24 and header.startswith(PNG)
    return math.prod(struct.unpack(">II", header[16:])) if is_png else 0


def _require_shallow(path: Path, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UserError(f"{path} nests its parts over {MAX_DEPTH} deep. Merge some of them.")


def _require_tree(root: ET.Element, path: Path) -> None:
    """Refuse a URDF whose joints lead in a circle."""
    parents = {
        child.get("link"): parent.get("link")
        for joint in root.findall("joint")
        for child, parent in zip(joint.findall("child"), joint.findall("parent"), strict=False)
    }
    for link in parents:
        chain = [link]
        while chain[-1] in parents:
            chain.append(parents[chain[-1]])
            if chain[-1] == link:
                raise UserError(
                    f"{path}: the link '{link}' is its own ancestor. A URDF is a tree: remove one "
                    "joint of that loop."
                )
            if chain[-1] in chain[:-1]:  # a loop further up, which is named at one of its own links
                break
            _require_shallow(path, len(chain))
