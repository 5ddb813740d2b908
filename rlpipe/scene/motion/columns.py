"""Identifying the base, joint and time columns of a motion table by their names."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.names import some
from rlpipe.scene.motion.clip import Skeleton
from rlpipe.scene.motion.recording import ROOT, Recording
from rlpipe.system.table import Table

UNITS = {
    **dict.fromkeys(("", "-", "1", "m", "rad", "radian", "radians", "s", "sec", "seconds"), 1.0),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), np.pi / 180),
    **{"cm": 1e-2, "mm": 1e-3, "ms": 1e-3},
}
UNIT = re.compile(r"(.*?)\s*(?:[(\[]\s*([^\d)\]][^)\]]*|1)[)\]]|[_ ](rad|deg|m|cm|mm|s|ms))\s*")
BASE = "(?:floating)?(?:root|base|body|pelvis|trunk|torso|{})?(?:link|joint)?"
POSITION = "(?:p|t|pos|position|trans|translate|translation)?"
ROTATION = "(?:q|r|quat|quaternion|rot|rotate|rotation|ori|orientation|euler)"
COUNTER, TIME = re.compile("|frame|index|unnamed0"), re.compile("t|time|timestamp")
SAVE_AS = "Save the base as x, y, z in m and qx, qy, qz, qw, and the joints in rad."


class Column(NamedTuple):
    """A column's name without its unit, and the factor from that unit to m, rad or s."""

    name: str
    factor: float


def from_table(table: Table, skeleton: Skeleton) -> Recording:
    """Convert a table to a recording, by the names in its header or else by column position."""
    if table.names is None:
        values, lead = table.numbers(table.numeric_columns), ROOT * skeleton.floats
        return Recording(values[:, lead:], base=values[:, :lead] if lead else None, order="xyzw")
    columns = [_without_unit(name) for name in table.names]

    def read(places: Sequence[int]) -> np.ndarray:
        return table.numbers(places) * [columns[place].factor for place in places]

    names = [column.name for column in columns]
    joints = joint_places(names, skeleton.joint_names)
    rest = {place: simplified(name) for place, name in enumerate(names) if place not in joints}
    base = read(_base_places(rest, read, joints, skeleton)) if skeleton.floats else None
    clocks = [place for place in table.numeric_columns if TIME.fullmatch(rest.get(place, ""))]
    fps, times = _timing(read(clocks[:1])[:, 0]) if clocks else (None, None)
    return Recording(read(joints), skeleton.joint_names, base, "xyzw", fps, times)


def simplified(name: str) -> str:
    """A name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def joint_places(names: Sequence[str], joints: Sequence[str]) -> list[int]:
    """The index in `names` of each of the robot's joints. The most literal match wins."""

    def bare(name: str) -> str:
        words = r"(dof|joint|q?pos|position|angle|q)"
        return simplified(re.sub(rf"^({words}[\W_])+|([\W_]{words})+$", "", name.lower()))

    found: dict[str, int] = {}
    for key in (str, simplified, bare):
        keys = [key(name) for name in names]
        for joint in (joint for joint in joints if joint not in found):
            places = [i for i, k in enumerate(keys) if k == key(joint) and i not in found.values()]
            if len(places) > 1:
                twice = " and ".join(f"'{names[place]}'" for place in places[:2])
                raise UserError(f"both {twice} name the joint {joint}. Keep one of them.")
            if places:
                found[joint] = places[0]
    if not found:
        raise UserError(
            f"none of its names ({some(filter(None, names))}) is a joint of the robot "
            f"({some(joints)}). Rename them, or delete them if the joints are in the robot's order."
        )
    if missing := [joint for joint in joints if joint not in found]:
        raise UserError(
            f"it names its joints, but not these of the robot: {some(missing)}. Rename its "
            "columns, or retarget the clip to this robot."
        )
    return [found[joint] for joint in joints]


def _without_unit(name: str) -> Column:
    """Split off a unit, as in `knee (deg)` or `x_mm`. Another one, such as rad/s, stays."""
    match = UNIT.fullmatch(name.lower())
    if match and (unit := (match[2] or match[3]).strip()) in UNITS:
        return Column(name[: match.end(1)], UNITS[unit])
    return Column(name, 1)


def _base_places(
    names: dict[int, str],
    read: Callable[[Sequence[int]], np.ndarray],
    joints: list[int],
    skeleton: Skeleton,
) -> list[int]:
    """The columns of the base's x, y, z, qx, qy, qz and qw, among the simplified `names`."""
    base = BASE.format(re.escape(simplified(skeleton.model.body(skeleton.bodies[0]).name)))

    def find(patterns: Sequence[str]) -> list[int]:
        hits = [[i for i, name in names.items() if re.fullmatch(base + p, name)] for p in patterns]
        return [places[0] for places in hits] if all(len(h) == 1 for h in hits) else []

    position = find([POSITION + axis for axis in "xyz"]) or find([POSITION + n for n in "012"])
    turns = [ROTATION + axis for axis in "xyz"]
    quat = find([*turns, f"{ROTATION}?w"]) or find([ROTATION + n for n in "0123"])
    if position and quat:
        return position + quat
    if position and (find(turns) or find([f"{ROTATION}?{a}" for a in ("roll", "pitch", "yaw")])):
        size = np.median(read(position)[:, 2]) / skeleton.standing
        units = ["mm" if size > 300 else "cm"] * int(size > 30)
        units += ["degrees"] * int(np.abs(read(joints)).max() > 2 * np.pi)
        raise UserError(
            "its base has Euler angles, whose order it does not state"
            + (f", and its numbers seem to be in {' and '.join(units)}" if units else "")
            + f". {SAVE_AS}"
        )
    others = some(name for name in names.values() if not COUNTER.fullmatch(name)) or "none"
    raise UserError(
        f"its header does not name the base's {'quaternion' if position else 'position'} just "
        f"once. Its columns besides the joints are: {others}. {SAVE_AS}"
    )


def _timing(times: np.ndarray) -> tuple[float | None, np.ndarray | None]:
    """The frame rate that a column of times gives, and those times if they are uneven.

    A column that advances by 0.5 or more per row is a count of frames, or has an unknown unit.
    """
    if len(bad := np.flatnonzero(~np.isfinite(times))):
        raise UserError(f"frame {bad[0] + 1} has {times[bad[0]]} for its time. Fill it in.")
    step = (times[-1] - times[0]) / (len(times) - 1)
    if not 0 < step < 0.5:
        return None, None
    times = times - times[0]
    if np.abs(times - step * np.arange(len(times))).max() < 0.45 * step:  # only rounded
        return float(1 / step), None
    for frame in np.flatnonzero(~(np.diff(times) > 0))[:1]:
        raise UserError(f"its time does not advance after frame {frame + 1}. Sort or cut its rows.")
    return float(1 / step), times
