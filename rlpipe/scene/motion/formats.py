"""Reading a motion file as it is: CSV, GMR's pickle, mjlab's npz, or an episodes.npz."""

import csv
import re
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError, suggest
from rlpipe.scene.motion.arrays import MAX_FILE_MB, as_array, require_honest_npz, unpickled

MAX_TEXT_MB, MAX_LINES, MAX_CELLS = 80, 500_000, 5_000_000  # of a CSV file
MAX_COLUMNS, MAX_LINE = 2000, 100_000  # the latter in characters
SHORTEN = "Cut it, lower its frame rate, or save it as npz."
ROOT = 7  # columns: x, y, z and a quaternion
COUNTERS = ("", "frame", "index", "time", "t", "timestamp")  # columns that hold no part of a pose
BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


@dataclass(frozen=True)
class Recording:
    """One row per frame. Without `names`, the columns are in the order of the robot's file."""

    columns: np.ndarray  # the base's x, y, z and quaternion if it is free, and the joints
    order: str  # of the quaternion: "xyzw" or "wxyz"
    fps: float | None = None
    names: list[str] | None = None  # of the last columns, or of all
    bodies: np.ndarray | None = None  # (frames, bodies, 3): m in the world, the base first


def read_recording(file: Path) -> Recording:
    """A UserError gives the cause, and leaves naming the file to the caller."""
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
    except (ValueError, TypeError, IndexError, EOFError, csv.Error, *BAD_ARCHIVE) as error:
        raise UserError(f"it is damaged, or no such clip: {error}.") from None


def _csv(file: Path) -> Recording:
    if file.stat().st_size > MAX_TEXT_MB * 1e6:
        raise UserError(f"it is over the limit of {MAX_TEXT_MB} MB for text. {SHORTEN}")
    lines = file.read_text(encoding="utf-8-sig").split("\n", MAX_LINES)
    if len(lines) > MAX_LINES:
        raise UserError(f"it has over {MAX_LINES:,} lines. {SHORTEN}")
    if max(map(len, lines)) > MAX_LINE:
        raise UserError(f"it has a line of over {MAX_LINE:,} characters. Write one frame per line.")
    numbered = {n: line.strip(" ") for n, line in enumerate(lines, 1) if line.strip(" ")}
    filled = [n for n, line in numbered.items() if line.strip(" \t,;")]
    if len(filled) < 2:
        raise UserError("it has fewer than two rows.")
    last = numbered[filled[-1]]
    mark = next((mark for mark in ";\t," if mark in last), " ")
    numbered = {n: line for n, line in numbered.items() if filled[0] <= n <= filled[-1]}
    cells = csv.reader(numbered.values(), delimiter=mark, skipinitialspace=True)
    rows, count = {}, 0
    for n, row in zip(numbered, cells, strict=True):
        rows[n] = row[: -1 if last.endswith(mark) and row[-1] == "" else None]
        if (count := count + len(row)) > MAX_CELLS:
            raise UserError(f"it has over {MAX_CELLS:,} cells. {SHORTEN}")
    first, width, header = filled[0], len(rows[filled[-1]]), None
    numbers = [_number(cell) for cell in rows[first]]
    if rows[first][0] == "" and numbers[1:] == [*range(width - 1)]:
        header = ["index", *(f"column {cell}" for cell in rows.pop(first)[1:])]
    elif numbers == [*range(width)]:  # this and the above are pandas' for columns without names
        del rows[first]
    elif all(number is None for number in numbers) or numbered[first].startswith("#"):
        header = _header(numbered[first], rows.pop(first), width)
    table = []
    for line, row in rows.items():
        values = [_number(cell) for cell in row]
        if len(row) != width:
            raise UserError(f"line {line} has {len(row)} columns, and the last line has {width}.")
        if None in values:
            column = values.index(None)
            found = f"'{row[column]}', and no number" if row[column] else "empty, as NaN is saved"
            raise UserError(f"line {line}, column {column + 1} is {found}.")
        table.append(values)
    if not header:
        return Recording(np.array(table, float), "xyzw")
    names = [name.strip("# ") for name in header]
    kept = [index for index, name in enumerate(names) if name.lower() not in COUNTERS]
    names = [names[index] for index in kept]
    w_first = len(names) > ROOT and [name[-1:].lower() for name in names[3:ROOT]] == [*"wxyz"]
    return Recording(np.array(table, float)[:, kept], "wxyz" if w_first else "xyzw", names=names)


def _header(line: str, cells: list[str], width: int) -> list[str] | None:
    """The columns' names, or None for a title. NumPy writes them after a #, parted by anything."""
    words = re.split(r"[\s,;]+", line.strip("# \t,;"))
    for names in (cells, words):
        if len(names) == width:
            return names
    if len(words) > max(width / 2, ROOT):
        raise UserError(f"its header has {len(words)} names, and its rows have {width} columns.")
    return None


def _number(cell: str) -> float | None:
    """Where semicolons part the columns, a comma is the decimal mark."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _npz(file: Path) -> Recording:
    require_honest_npz(file)
    with np.load(file, allow_pickle=False) as arrays:
        if "qpos" in arrays:
            return _first_episode(arrays)
        _require(arrays, "joint_pos", "body_pos_w", "body_quat_w")
        parts = arrays["body_pos_w"][:, 0], arrays["body_quat_w"][:, 0], arrays["joint_pos"]
        columns, bodies = np.hstack(parts, dtype=float), arrays["body_pos_w"]
        return Recording(columns, "wxyz", _fps(arrays), _names(arrays), bodies)


def _first_episode(arrays: Mapping[str, np.ndarray]) -> Recording:
    """Of an episodes.npz; the first of the longest, since a shorter one ends in a fall."""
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
