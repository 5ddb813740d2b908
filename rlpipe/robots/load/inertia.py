"""Repairing physically impossible inertias, which exported and hand-written files often have."""

import xml.etree.ElementTree as ET

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.names import some

MOMENTS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
NEGLIGIBLE = 0.01  # of the whole robot's mass times its span squared


def _positive_definite(moments: np.ndarray) -> np.ndarray:
    """The six `MOMENTS` unchanged if they are valid, or else a positive diagonal tensor."""
    tensor = moments[[[0, 3, 4], [3, 1, 5], [4, 5, 2]],].reshape(3, 3)
    if not tensor.any() or np.linalg.eigvalsh(tensor)[0] > 1e-14:
        return moments
    diagonal = np.abs(moments[:3])
    return np.append(np.maximum(diagonal, max(1e-2 * diagonal.max(), 1e-9)), np.zeros(3))


def repair_urdf_tensors(root: ET.Element, changes: list[str]) -> None:
    """Repair a URDF's inertia tensors that are not positive definite, which MuJoCo refuses."""
    repaired = []
    for link in root.findall("link"):
        for inertia in link.findall("inertial/inertia"):
            moments = np.array([float(inertia.get(key, 0)) for key in MOMENTS])
            if (
                np.isfinite(moments).all()
                and (better := _positive_definite(moments)) is not moments
            ):
                inertia.attrib.update(zip(MOMENTS, map(str, better), strict=True))
                repaired.append(link.get("name", ""))
    _record_changes(repaired, changes)


def repair_inertias(spec: mujoco.MjSpec, changes: list[str]) -> None:
    """Repair impossible inertias, and give massless moving bodies a mass.

    Other faults are left for MuJoCo's compiler to report.
    """
    repaired = []
    for body in spec.bodies[1:]:
        full = bool(np.isfinite(body.fullinertia).all())
        moments = np.array(body.fullinertia) if full else np.append(body.inertia, np.zeros(3))
        if (full or (moments < 0).any()) and (better := _positive_definite(moments)) is not moments:
            (body.fullinertia if full else body.inertia)[:] = better[: 6 if full else 3]
            repaired.append(body.name)
    _record_changes(repaired, changes)
    try:
        spec.compile()
    except ValueError as error:
        if "inertia" in str(error):
            spec.compiler.balanceinertia = True
            spec.compiler.boundmass, spec.compiler.boundinertia = 1e-3, 1e-7
            cause = " ".join(str(error).split())
            changes.append(f"Balanced impossible inertias and gave massless links 1 g ({cause}).")


def repair_placeholders(
    spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, base: str, changes: list[str]
) -> None:
    """Replace placeholder inertias, such as ixx = iyy = izz = 1, by estimates from the shapes.

    An inertia is a placeholder if it implies a link that is larger than the whole robot.
    """
    bodies = geometry.subtree(model, model.body(base).id)
    geoms = np.flatnonzero(np.isin(model.geom_bodyid, bodies))
    reach = np.linalg.norm(data.geom_xpos - data.xipos[model.geom_bodyid], axis=1)
    reach += model.geom_rbound
    span = np.linalg.norm(np.ptp(np.vstack([data.xipos[bodies], data.geom_xpos[geoms]]), axis=0))
    span = max(span, 2 * reach[geoms].max(initial=0))
    least, repaired = NEGLIGIBLE * model.body_mass[bodies].sum(), []
    for body in map(model.body, bodies):
        if body.inertia.max() > max(body.mass[0], least) * span**2:
            radius = reach[model.geom_bodyid == body.id].max(initial=span / 20)
            own = spec.body(body.name)
            own.fullinertia, own.inertia = [np.nan, *[0] * 5], [body.mass[0] * radius**2 / 4] * 3
            repaired.append(body.name)
    if repaired:
        changes.append(
            f"The inertia of {some(repaired)} is that of a link larger than the whole robot, so it "
            "is estimated from its shapes. To use the true one, correct the file."
        )


def _record_changes(repaired: list[str], changes: list[str]) -> None:
    if repaired:
        changes.append(
            f"The inertia of {some(repaired)} is not positive definite, so only the absolute "
            "values of its diagonal are kept. To use the true one, correct the file."
        )
