"""Reading a motion file as it is: CSV, GMR's pickle, mjlab's npz, or an episodes.npz."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError, suggest
from rlpipe.scene.motion.arrays import MAX_FILE_MB, as_array, require_bounded_npz, unpickled
from rlpipe.scene.motion.table import MAX_COLUMNS, read_table

ROOT = 7  # columns: x, y, z and a quaternion
COUNTERS = ("", "frame", "index", "time", "t", "timestamp")  # columns that hold no part of a pose
BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


@dataclass(frozen=True)
class Recording:
    """A motion file's frames, one per row. Without `names`, joints are in the model's order."""

    columns: np.ndarray  # the base's x, y, z and quaternion if it is free, and the joints
    order: str  # of the quaternion: "xyzw" or "wxyz"
    fps: float | None = None
    names: list[str] | None = None  # of the last columns, or of all
    bodies: np.ndarray | None = None  # (frames, bodies, 3): m in the world, the base first


def read_recording(file: Path) -> Recording:
    """Read a motion file by its suffix. A UserError has the cause, but not the file's name."""
    if not file.is_file():
        beside = [other.name for other in file.parent.glob("*") if other.is_file()]
        raise UserError(f"there is no such file. {suggest(file.name, beside)}")
    if file.stat().st_size > MAX_FILE_MB * 1e6:
        raise UserError(f"it is over the limit of {MAX_FILE_MB} MB. Cut it.")
    readers = {".csv": _csv, ".txt": _csv, ".npz": _npz, ".pkl": _pickle, ".pickle": _pickle}
    if file.suffix.lower() not in readers:
        raise UserError("a clip is a .csv, .npz or .pkl file. Retarget other formats to the robot.")
    try:
        return readers[file.suffix.lower()](file)
    except UnicodeDecodeError:
        raise UserError("it is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (ValueError, TypeError, IndexError, EOFError, *BAD_ARCHIVE) as error:
        raise UserError(f"it is damaged, or is not a clip: {error}.") from None


def _csv(file: Path) -> Recording:
    values, header = read_table(file)
    if not header:
        return Recording(values, "xyzw")
    kept = [index for index, name in enumerate(header) if name.lower() not in COUNTERS]
    names = [header[index] for index in kept]
    w_first = len(names) > ROOT and [name[-1:].lower() for name in names[3:ROOT]] == [*"wxyz"]
    return Recording(values[:, kept], "wxyz" if w_first else "xyzw", names=names)


def _npz(file: Path) -> Recording:
    require_bounded_npz(file)
    with np.load(file, allow_pickle=False) as arrays:
        if "qpos" in arrays:
            return _first_episode(arrays)
        _require(arrays, "joint_pos", "body_pos_w", "body_quat_w")
        parts = arrays["body_pos_w"][:, 0], arrays["body_quat_w"][:, 0], arrays["joint_pos"]
        columns, bodies = np.hstack(parts, dtype=float), arrays["body_pos_w"]
        return Recording(columns, "wxyz", _fps(arrays), _names(arrays), bodies)


def _first_episode(arrays: Mapping[str, np.ndarray]) -> Recording:
    """The first of the longest episodes in an episodes.npz, since a shorter one ends in a fall."""
    _require(arrays, "length")
    episode = arrays["length"].argmax()
    columns = arrays["qpos"][episode, : arrays["length"][episode] + 1].astype(float)
    if "robot_qpos" in arrays:
        columns = columns[:, arrays["robot_qpos"]]
    return Recording(columns, "wxyz", _fps(arrays), _names(arrays))


def _pickle(file: Path) -> Recording:
    values = unpickled(file)
    _require(values if isinstance(values, dict) else {}, "root_pos", "root_rot", "dof_pos")
    parts = [as_array(key, values[key], float) for key in ("root_pos", "root_rot", "dof_pos")]
    return Recording(np.concatenate(parts, axis=1), "xyzw", _fps(values), _names(values))


def _require(values: Mapping[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if key not in values]:
        held = ", ".join(map(str, values)) or "no named arrays"
        raise UserError(f"it lacks {', '.join(missing)}. It holds {held}.")


def _fps(values: Mapping[str, Any]) -> float | None:
    fps = values.get("fps")
    return None if fps is None else float(as_array("fps", fps, float).flat[0])


def _names(values: Mapping[str, Any]) -> list[str] | None:
    try:
        names = values.get("joint_names", values.get("dof_names"))
    except ValueError:
        raise UserError(
            "its joints' names are pickled. Save them as np.array(names, str)."
        ) from None
    return None if names is None else as_array("joint_names", names, str, MAX_COLUMNS).tolist()
