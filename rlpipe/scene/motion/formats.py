"""Reading a motion file into a `Recording`. docs/imitation.md lists the formats."""

import json
import re
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError, suggest
from rlpipe.scene.motion.arrays import MAX_FILE_MB, as_array, require_bounded_npz, unpickled
from rlpipe.scene.motion.clip import Skeleton
from rlpipe.scene.motion.columns import from_table
from rlpipe.scene.motion.recording import ROOT, Bodies, Recording
from rlpipe.system.table import MAX_COLUMNS, read_table, read_text

BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)
GMR = ("root_pos", "root_rot", "dof_pos")
WORLD_BODIES = (  # the keys of the joints, and of the bodies' positions and quaternions
    ("joint_pos", "body_pos_w", "body_quat_w"),
    ("dof_positions", "body_positions", "body_rotations"),
)
AMP_COLUMNS = 61  # the base, 12 joints, 4 toes, and the velocities of them all
PICKLE_KEYS = (
    "Save one motion with pickle.dump, as a dict of fps and the NumPy arrays root_pos, root_rot "
    "(x, y, z, w) and dof_pos."
)
NO_CLIP = re.compile(r"\.|readme|licen[cs]e|copying|notice|notes|source", re.IGNORECASE)


def clip_files(path: Path) -> list[Path]:
    """The file at `path`, or the motion files directly in that folder, by name."""
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in READERS]
    files = [file for file in files if file.is_file() and not _is_other_file(file)]
    if not files:
        raise UserError(f"task.clip: the folder {path} holds no {', '.join(READERS)} file.")
    return files


def _is_other_file(file: Path) -> bool:
    """Whether a file is hidden, or is text such as a licence."""
    return bool(NO_CLIP.match(file.name)) and (file.name[0] == "." or file.suffix.lower() == ".txt")


def read_recording(file: Path, skeleton: Skeleton) -> Recording:
    """Read a motion file by its suffix. A UserError has the cause, but not the file's name."""
    if not file.is_file():
        beside = [other.name for other in file.parent.glob("*") if other.is_file()]
        raise UserError(f"there is no such file. {suggest(file.name, beside)}")
    if file.stat().st_size > MAX_FILE_MB * 1e6:
        raise UserError(f"it is over the limit of {MAX_FILE_MB} MB. Cut it.")
    if file.suffix.lower() not in READERS:
        raise UserError(
            "a clip is a .csv, .txt, .json, .npz or .pkl file. Retarget other formats to the robot."
        )
    try:
        return READERS[file.suffix.lower()](file, skeleton)
    except UnicodeDecodeError:
        raise UserError("it is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (ValueError, TypeError, IndexError, EOFError, RecursionError, *BAD_ARCHIVE) as error:
        raise UserError(f"it is damaged, or is not a clip: {error}.") from None


def _text(file: Path, skeleton: Skeleton) -> Recording:
    text = read_text(file)
    if file.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
        return _amp_frames(json.loads(text))
    return from_table(read_table(text), skeleton)


def _amp_frames(values: Any) -> Recording:
    """The JSON of AMP's quadruped clips."""
    _require(values if isinstance(values, dict) else {}, "Frames", "FrameDuration")
    frames = _matrix(values, "Frames")
    if not (duration := float(values["FrameDuration"])) > 0:
        raise UserError(f"its FrameDuration is {duration:g}. It must be the seconds per frame.")
    joints, toes = frames[:, ROOT:], None
    if frames.shape[1] == AMP_COLUMNS:
        joints, toes = joints[:, :12], joints[:, 12:24].reshape(-1, 4, 3)
    return Recording(joints, None, frames[:, :ROOT], "xyzw", 1 / duration, toes=toes)


def _npz(file: Path, skeleton: Skeleton) -> Recording:
    require_bounded_npz(file)
    with np.load(file, allow_pickle=False) as arrays:
        return _from_qpos(arrays, skeleton) if "qpos" in arrays else _from_arrays(arrays, skeleton)


def _pickle(file: Path, skeleton: Skeleton) -> Recording:
    try:
        values = unpickled(file)
        values = values if isinstance(values, dict) else {}
        if not any(keys[0] in values for keys in WORLD_BODIES):
            _require(values, *GMR)
    except UserError as error:
        raise UserError(f"{error} {PICKLE_KEYS}") from None
    except (ValueError, EOFError) as error:
        raise UserError(f"it is damaged, or is no plain pickle: {error}. {PICKLE_KEYS}") from None
    return _from_arrays(values, skeleton)


def _from_qpos(arrays: Mapping[str, np.ndarray], skeleton: Skeleton) -> Recording:
    """Read an npz with rows of MuJoCo's qpos.

    From an episodes.npz it takes the first of the longest episodes, since shorter ones end in
    falls.
    """
    qpos = arrays["qpos"]
    if simulated := qpos.ndim > 2:
        _require(arrays, "length")
        episode = arrays["length"].argmax()
        qpos = qpos[episode, : arrays["length"][episode] + 1]
    qpos = qpos[:, arrays.get("robot_qpos", slice(None))].astype(float)
    names, lead = _names(arrays, "joint_names", "dof_names"), ROOT * skeleton.floats
    joints = qpos[:, -len(names) :] if names else qpos[:, lead:]
    base = qpos[:, :lead] if lead else None
    recording = Recording(joints, names, base, fps=_fps(arrays), simulated=simulated)
    _require_one_shape(recording)
    return recording


def _from_arrays(values: Mapping[str, Any], skeleton: Skeleton) -> Recording:
    names, base = _names(values, "joint_names", "dof_names"), None
    body_names = _names(values, "body_names", "link_body_list")
    if GMR[0] in values:
        _require(values, *GMR)
        position, quat, joints = (_matrix(values, key) for key in GMR)
        base, order, bodies = np.hstack([position, quat]), "xyzw", None
        if values.get("local_body_pos") is not None:
            bodies = Bodies(_poses(values, "local_body_pos", 3), None, body_names, in_world=False)
    else:
        keys = max(WORLD_BODIES, key=lambda keys: sum(key in values for key in keys))
        _require(values, *keys)
        joints, order = _matrix(values, keys[0]), "wxyz"
        bodies = Bodies(_poses(values, keys[1], 3), _poses(values, keys[2], 4), body_names)
        if names and len(names) - 1 == joints.shape[1] - ROOT:  # the free joint is named too
            names = names[1:]
        if joints.shape[1] == ROOT + len(names or skeleton.joints):
            base, joints = np.split(joints, [ROOT], axis=1)
    recording = Recording(joints, names, base, order, _fps(values), bodies=bodies)
    _require_one_shape(recording)
    return recording


def _require_one_shape(recording: Recording) -> None:
    joints, base, bodies = recording.joints, recording.base, recording.bodies
    counts = {"joints and their names": (joints.shape[1], len(recording.names or joints.T))}
    if base is not None:
        counts["frames of the joints and of the base"] = len(joints), len(base)
        counts["columns of the base's position and quaternion"] = base.shape[1], ROOT
    if bodies:
        frames, count = bodies.positions.shape[:2]
        counts["frames of the joints and of the bodies"] = len(joints), frames
        counts["bodies and their names"] = count, len(bodies.names or range(count))
        if bodies.quats is not None:
            counts["body positions and quaternions"] = frames * count, bodies.quats.size // 4
    for what, (one, other) in counts.items():
        if one != other:
            raise UserError(f"the numbers of its {what} differ: {one} and {other}. Save it again.")


def _require(values: Mapping[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if key not in values]:
        held = ", ".join(map(str, list(values)[:20])) or "no named arrays"
        raise UserError(f"it lacks {', '.join(missing)}. It holds {held}.")


def _matrix(values: Mapping[str, Any], key: str) -> np.ndarray:
    if (array := as_array(key, values[key], float)).ndim != 2:
        raise UserError(f"its {key} has the shape {array.shape}, and not a row for each frame.")
    return array


def _poses(values: Mapping[str, Any], key: str, size: int) -> np.ndarray:
    if (array := as_array(key, values[key], float)).shape[2:] != (size,):
        raise UserError(f"its {key} has the shape {array.shape}, and not (frames, bodies, {size}).")
    for frame in np.flatnonzero(~np.isfinite(array).all(axis=(1, 2)))[:1]:
        raise UserError(f"frame {frame + 1} has NaN or infinity in {key}. Fill it in, or cut it.")
    return array


def _fps(values: Mapping[str, Any]) -> float | None:
    fps = values.get("fps")
    return None if fps is None else float(as_array("fps", fps, float).flat[0])


def _names(values: Mapping[str, Any], *keys: str) -> list[str] | None:
    for key in keys:
        try:
            names = values.get(key)
        except ValueError:
            raise UserError(f"its {key} are pickled. Save them as np.array(names, str).") from None
        if names is not None:
            return as_array(key, names, str, MAX_COLUMNS).ravel().tolist()
    return None


READERS = {
    **dict.fromkeys((".csv", ".txt", ".json"), _text),
    **{".npz": _npz, ".pkl": _pickle, ".pickle": _pickle},
}
