"""URDF's joint limits: a side that is left out is 0, and equal sides lock the joint."""

import xml.etree.ElementTree as ET
from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.names import is_named, some

RANGED = ("revolute", "prismatic")
SIDES = ("lower", "upper")
PLACEHOLDERS = (0, -1)  # what exporters write for a value that nobody has filled in


class Lock(NamedTuple):
    """A joint that was made fixed, and the displacement at which it holds its link."""

    link: str  # the joint's child
    slides: bool
    motion: np.ndarray  # the axis times the position: m or rad, in the link's frame


def read_limits(root: ET.Element, overridden: Iterable[str], changes: list[str]) -> list[Lock]:
    """Rewrite each <limit> so that MuJoCo reads it as URDF defines it.

    Joints that match a pattern of `overridden` get their range from the config, and are not locked.
    """
    limits = {j: limit for j in root.findall("joint") if (limit := j.find("limit")) is not None}
    ranges = {joint: _range(joint, limit) for joint, limit in limits.items()}
    any_range = any(low != high for low, high in ranges.values())
    filled, swapped, unset, locked = [], [], [], {}
    for joint, limit in limits.items():
        name, (low, high) = joint.get("name", ""), ranges[joint]
        effort, velocity = (float(limit.get(key, 0)) for key in ("effort", "velocity"))
        if effort <= 0:
            limit.attrib.pop("effort", None)
        if low != high:
            if not all(side in limit.attrib for side in SIDES):
                filled.append(name)
            if low > high:
                swapped.append(name)
            limit.attrib.update(lower=str(min(low, high)), upper=str(max(low, high)))
            continue
        for side in SIDES:
            limit.attrib.pop(side, None)
        follows = joint.find("mimic") is not None
        if joint.get("type") not in RANGED or follows or is_named(name, overridden):
            continue
        blank = low in PLACEHOLDERS and effort <= 0 and velocity <= 0
        if blank or (low == 0 and not any_range):
            unset.append(name)
        else:
            locked[name] = low
    locks = _lock(root, locked)
    if filled:
        changes.append(f"The limit of {some(filled)} has one side only. In URDF the other is 0.")
    if swapped:
        changes.append(f"Swapped the lower and the upper limit of {some(swapped)}.")
    if unset:
        changes.append(
            f"The limits of {some(unset)} are placeholders, so they set no range "
            "(robot.joint_range)."
        )
    if locked:
        listed = some(f"{name} at {position:g}" for name, position in locked.items())
        changes.append(
            f"Locked the joints whose lower and upper limits are equal: {listed}. To let one "
            "move, give it a range (robot.joint_range)."
        )
    return locks


def place_locked(spec: mujoco.MjSpec, locks: list[Lock]) -> None:
    """Move each locked link to where its joint holds it."""
    for link, slides, motion in locks:
        body, shift = spec.body(link), np.zeros(3)
        if slides:
            mujoco.mju_rotVecQuat(shift, motion, body.quat)
            body.pos += shift
        else:
            mujoco.mju_quatIntegrate(body.quat, motion, 1)


def _range(joint: ET.Element, limit: ET.Element) -> tuple[float, float]:
    """A joint's (lower, upper) in rad or m. A one-sided limit on an unranged joint gives (0, 0)."""
    low, high = (float(limit.get(side, 0)) for side in SIDES)
    missing = [side for side in SIDES if side not in limit.attrib]
    if missing and joint.get("type") not in RANGED:
        return 0, 0
    if missing and low > high:
        raise UserError(
            f"The joint '{joint.get('name')}' has no {missing[0]} limit, which in URDF means 0, so "
            f"its range would be from {low:g} to {high:g}. Add {missing[0]}= to its <limit>."
        )
    return low, high


def _lock(root: ET.Element, positions: dict[str, float]) -> list[Lock]:
    """Make these joints fixed. Those that mimic them are fixed too, and added to `positions`."""
    joints = {joint.get("name", ""): joint for joint in root.findall("joint")}
    locks, waiting = [], list(positions)
    while waiting:
        name = waiting.pop()
        for follower, joint in joints.items():
            if (mimic := joint.find("mimic")) is not None and mimic.get("joint") == name:
                factor, offset = float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0))
                positions[follower] = factor * positions[name] + offset
                joint.remove(mimic)
                waiting.append(follower)
        joint = joints[name]
        written = next((axis.get("xyz") for axis in joint.findall("axis")), None) or "1 0 0"
        axis = np.array(written.split(), float).reshape(3)
        motion = positions[name] * axis / (np.linalg.norm(axis) or 1)
        slides = joint.get("type") == "prismatic"
        locks += [Lock(child.get("link", ""), slides, motion) for child in joint.findall("child")]
        joint.set("type", "fixed")
    return locks
