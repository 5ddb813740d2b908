"""Making the exported scene load in MuJoCo 3.3, which vendors' simulators still use."""

import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np

# Attributes that MuJoCo 3.3 does not know, and that concern only rendering, speed or compilation.
NEWER = {
    "compiler": ("conflict", "passthrough", "savecanonical", "savecompiled", "saveinertial"),
    "general": ("input", "inheritrange"),
    "body": ("fuse", "simple", "sleep"),
    "geom": ("castshadow",),
    "light": ("type", "intensity", "range", "softness"),
    "texture": ("colorspace",),
}
TRIAL_STEPS = 20


def make_portable(scene: Path) -> bool:
    """Remove the `NEWER` attributes, unless that changes the physics. Returns whether it did."""
    original, before = scene.read_bytes(), _motion(scene)
    root = ET.fromstring(original)
    for element in root.iter():
        if element.tag == "light" and "type" in element.attrib:
            element.set("directional", str(element.get("type") == "directional").lower())
        for name in NEWER.get(element.tag, ()):
            element.attrib.pop(name, None)
    ET.ElementTree(root).write(scene, encoding="utf-8")
    try:
        same = np.array_equal(_motion(scene), before, equal_nan=True)
    except ValueError:  # it no longer compiles
        same = False
    if not same:
        scene.write_bytes(original)
    return same


def _motion(scene: Path) -> np.ndarray:
    model = mujoco.MjModel.from_xml_path(str(scene))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.ctrl += 0.05
    mujoco.mj_step(model, data, TRIAL_STEPS)
    return np.concatenate([data.qpos, data.qvel, model.actuator_ctrlrange.ravel()])
