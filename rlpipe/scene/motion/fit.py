"""Fitting a recording to one robot: its joints, its control rate and its floor."""

import re
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot
from rlpipe.scene.motion.clip import Clip, Skeleton
from rlpipe.scene.motion.formats import ROOT, Recording, read_recording

SHORTEST_S, LONGEST_S = 0.2, 600  # of one clip, and of all together
SLACK = 0.05  # rad beyond a joint's limit that count as being at it
GROUNDED = 0.25  # a clip is assumed to touch the floor in at least this share of its frames
SAMPLES = 100  # frames that are posed to test a guess


def fit_clips(task: Task, robot: Robot) -> tuple[Clip, list[str]]:
    """Fit the files of `task.clip` to the robot. Returns the clip, and a line on each file."""
    skeleton = Skeleton(robot.model, robot.info.base)
    files = [Path(name).expanduser() for name in task.clip or []]
    rates = task.clip_fps if isinstance(task.clip_fps, list) else [task.clip_fps] * len(files)
    parts, lines, room_s = [], [], float(LONGEST_S)
    for file, rate in zip(files, rates, strict=True):
        try:
            recording = read_recording(file)
            fps = _frame_rate(recording, rate, room_s)
            qpos = _resampled(_poses(recording, skeleton), skeleton, fps, task.control_dt)
        except UserError as error:
            raise UserError(f"task.clip: {file}: {error}") from None
        seconds, remarks = (len(qpos) - 1) * task.control_dt, ""
        if skeleton.floats:
            gap = np.quantile(skeleton.clearance(qpos), GROUNDED)
            qpos[:, skeleton.root + 2] -= gap
            remarks += f", moved by {-100 * gap:+.1f} cm onto the floor"
        if rate and rate != fps:
            remarks += ". It states its frame rate, so task.clip_fps does not apply to it"
        lines.append(f"{file.name}: {seconds:.1f} s at {fps:.5g} frames per second{remarks}.")
        parts.append(qpos)
        room_s -= seconds
    names = [file.name for file in files]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return Clip.of(parts, names, skeleton, task.control_dt), lines


def _frame_rate(recording: Recording, given: float | None, room_s: float) -> float:
    """The recording's frame rate, or else the `given` one. It may last at most `room_s` seconds."""
    fps = given if recording.fps is None else recording.fps
    if fps is None:
        raise UserError("it does not state its frame rate. Add it, as in task.clip_fps=30.")
    if not 1 <= fps <= 2000:
        raise UserError(f"its frame rate of {fps:g} is not between 1 and 2000 per second.")
    seconds = (len(recording.columns) - 1) / fps
    if not SHORTEST_S <= seconds <= room_s:
        raise UserError(
            f"it lasts {max(seconds, 0):.4g} s at {fps:g} frames per second. A clip takes at least "
            f"{SHORTEST_S} s, and all clips together at most {LONGEST_S} s."
        )
    return fps


def _poses(recording: Recording, skeleton: Skeleton) -> np.ndarray:
    """(frames, nq): the recording as qpos. Raises for wrong units, orders or joints."""
    model, columns, lead = skeleton.model, recording.columns, ROOT * skeleton.floats
    places = _joint_columns(recording, skeleton.joint_names, lead)
    used = columns[:, [*range(lead), *places]]
    for frame, column in np.argwhere(~np.isfinite(used))[:1]:
        part = "the base's pose" if column < lead else skeleton.joint_names[column - lead]
        raise UserError(
            f"frame {frame + 1} has {used[frame, column]} in {part}; NaN or infinite values are in "
            f"{(~np.isfinite(used)).any(axis=1).sum()} frames. Fill them in, or cut them off."
        )
    qpos = np.tile(model.key("home").qpos, (len(columns), 1))
    qpos[:, model.jnt_qposadr[skeleton.joints]] = _within_limits(used[:, lead:], skeleton)
    if skeleton.floats:
        _place_base(qpos, columns[:, :ROOT], recording.order, skeleton)
    if recording.bodies is not None and recording.bodies.shape[1] == len(skeleton.bodies):
        _compare_bodies(qpos, recording.bodies, skeleton)
    return qpos


def _joint_columns(recording: Recording, joints: list[str], lead: int) -> list[int]:
    """Each joint's column: by name if the file names any of them, else in the model's order."""

    def plain(name: str) -> str:
        return re.sub(r"^(dof|joint|qpos)[_.]|(_joint|_dof|_pos)+$", "", name.lower())

    width, names = recording.columns.shape[1], recording.names or []
    places = {plain(name): width - len(names) + index for index, name in enumerate(names)}
    places |= {name: width - len(names) + index for index, name in enumerate(names)}
    found = [places.get(joint, places.get(plain(joint), -1)) for joint in joints]
    if max(found) >= lead and min(found) < lead:
        missing = [joint for joint, place in zip(joints, found, strict=True) if place < lead]
        raise UserError(
            f"it names its joints, but not these of the robot: {some(missing)}. Rename its "
            "columns, or retarget the clip to this robot."
        )
    if min(found) >= lead:
        return found
    if width != lead + len(joints):
        base = f" after the base's {ROOT} columns" if lead else ""
        raise UserError(
            f"it has {width - lead} joints{base}, and the robot has {len(joints)}: {some(joints)}. "
            "Choose the robot that it was made for, or name its joints in a header."
        )
    return list(range(lead, width))


def _within_limits(angles: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """The angles, clipped to the joints' limits. Raises if any is over `SLACK` beyond them."""
    model, joints = skeleton.model, skeleton.joints
    low, high = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-1e9, 1e9]).T

    def excess(values: np.ndarray) -> np.ndarray:
        return np.maximum(low - values, values - high)

    if (beyond := excess(angles)).max() <= SLACK:
        return np.clip(angles, low, high)
    frame, joint = np.unravel_index(beyond.argmax(), beyond.shape)
    if (beyond.max(axis=0) > 1).mean() > 0.5 and excess(np.radians(angles)).max() < 1:
        raise UserError(
            f"its joint angles seem to be in degrees: they reach {np.abs(angles).max():.0f}. "
            "Convert them to radians."
        )
    raise UserError(
        f"in frame {frame + 1}, {skeleton.joint_names[joint]} is {angles[frame, joint]:.3g}, "
        f"beyond its limits of {low[joint]:.3g} to {high[joint]:.3g}; "
        f"{(beyond > SLACK).any(axis=1).sum()} frames pass a limit. Check the order of the joints, "
        "retarget the clip, or widen robot.joint_range."
    )


def _place_base(qpos: np.ndarray, base: np.ndarray, order: str, skeleton: Skeleton) -> None:
    """Write the base's pose into `qpos`. Raises for a wrong unit or quaternion order."""
    norms = np.linalg.norm(base[:, 3:], axis=1)
    for frame in np.flatnonzero(np.abs(norms - 1) > 0.05)[:1]:
        raise UserError(
            f"the base's quaternion in frame {frame + 1} has the length {norms[frame]:.3g}, not 1. "
            f"The base comes first: x, y, z, and then {', '.join(order)}."
        )
    standing = skeleton.model.key("home").qpos[skeleton.root + 2]
    if np.median(base[:, 2]) > 10 * max(standing, 1):
        raise UserError(f"its base is {np.median(base[:, 2]):.0f} high. Convert its lengths to m.")
    other, uprights, wobbles = "wxyz" if order == "xyzw" else "xyzw", [], []
    for reading in (other, order):
        quats = base[:, 3:][:, [reading.index(part) for part in "wxyz"]] / norms[:, None]
        qpos[:, skeleton.root : skeleton.root + ROOT] = np.hstack([base[:, :3], quats])
        uprights.append(1 - 2 * np.mean(np.sum(quats[:, 1:3] ** 2, axis=1)))
        gaps = skeleton.clearance(qpos[:: max(1, len(qpos) // SAMPLES)])
        wobbles.append(np.abs(gaps).mean() + gaps.std())
    if uprights[0] > max(uprights[1] + 0.02, 0.5) and wobbles[0] < 0.8 * wobbles[1]:
        raise UserError(
            f"its quaternions seem to be in the order {', '.join(other)}: only so is the robot "
            f"upright on the floor. This format has {', '.join(order)}. Reorder them."
        )


def _compare_bodies(qpos: np.ndarray, bodies: np.ndarray, skeleton: Skeleton) -> None:
    """Raise if the file's body positions disagree with those that its joint angles give.

    Isaac Lab lists joints and bodies breadth-first, and its files do not say so.
    """
    data, gaps = mujoco.MjData(skeleton.model), []
    for frame in range(0, len(qpos), max(1, len(qpos) // SAMPLES)):
        data.qpos[:] = qpos[frame]
        mujoco.mj_kinematics(skeleton.model, data)
        ours, theirs = (p - p[0] for p in (data.xpos[skeleton.bodies], bodies[frame]))
        gaps.append(np.linalg.norm(ours[:, None] - theirs, axis=2).min(axis=1).mean())
    if np.mean(gaps) > 0.02:
        raise UserError(
            f"its body_pos_w are {100 * np.mean(gaps):.0f} cm from where its joints put this "
            "robot's bodies. Its joints may be in another order: add their names as joint_names."
        )


def _resampled(qpos: np.ndarray, skeleton: Skeleton, fps: float, control_dt: float) -> np.ndarray:
    """Interpolate `qpos` from `fps` to the control rate, with slerp for the base's orientation."""
    old = np.arange(len(qpos)) / fps
    new = np.minimum(np.arange(max(1, int(old[-1] / control_dt + 1e-3)) + 1) * control_dt, old[-1])
    result = np.stack([np.interp(new, old, column) for column in qpos.T], axis=1)
    if skeleton.floats:
        quat = slice(skeleton.root + 3, skeleton.root + ROOT)
        turns = Slerp(old, Rotation.from_quat(qpos[:, quat], scalar_first=True))(new)
        result[:, quat] = turns.as_quat(scalar_first=True)
    return result
