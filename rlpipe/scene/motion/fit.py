"""Fitting a recording to one robot: its joints, its control rate and its floor."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot
from rlpipe.scene.motion.bodies import match_body_poses, match_toe_positions
from rlpipe.scene.motion.clip import Clip, Skeleton
from rlpipe.scene.motion.columns import joint_places
from rlpipe.scene.motion.formats import clip_files, read_recording
from rlpipe.scene.motion.recording import ROOT, Recording

SHORTEST_S, LONGEST_S = 0.2, 600  # of one clip, and of all together
SLACK, SIMULATED_SLACK = 0.05, 0.3  # rad beyond a joint's limit that count as being at it
GROUNDED = 0.25  # a clip is assumed to touch the floor in at least this share of its frames
SAMPLES = 100  # frames that are posed to test a guess


def fit_clips(task: Task, robot: Robot) -> tuple[Clip, list[str]]:
    """Fit the files of `task.clip` to the robot. Returns the clip, and a line on each file."""
    skeleton = Skeleton(robot.model, robot.info.base)
    paths = [Path(name).expanduser() for name in task.clip or []]
    rates = task.clip_fps if isinstance(task.clip_fps, list) else [task.clip_fps] * len(paths)
    files = [(file, r) for path, r in zip(paths, rates, strict=True) for file in clip_files(path)]
    parts, lines, room_s = [], [], float(LONGEST_S)
    for file, rate in files:
        try:
            recording = read_recording(file, skeleton)
            fps = _frame_rate(recording, rate, room_s)
            recording, remarks = _matched(recording, skeleton, robot)
            times = recording.times
            times = np.arange(len(recording.joints)) / fps if times is None else times
            qpos = _resampled(_poses(recording, skeleton), skeleton, times, task.control_dt)
        except UserError as error:
            raise UserError(f"task.clip: {file}: {error}") from None
        seconds = (len(qpos) - 1) * task.control_dt
        if skeleton.floats:
            gap = np.quantile(skeleton.clearance(qpos), GROUNDED)
            qpos[:, skeleton.root + 2] -= gap
            remarks += f", moved by {-100 * gap:+.1f} cm onto the floor"
        if rate and abs(rate - fps) > 1e-3 * fps:
            remarks += ". It states its frame rate, so task.clip_fps does not apply to it"
        lines.append(f"{file.name}: {seconds:.1f} s at {fps:.5g} frames per second{remarks}.")
        parts.append(qpos)
        room_s -= seconds
    names = [file.name for file, _ in files]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return Clip.of(parts, names, skeleton, task.control_dt), lines


def _frame_rate(recording: Recording, given: float | None, room_s: float) -> float:
    """The recording's frame rate, or else the `given` one. It may last at most `room_s` seconds."""
    fps = given if recording.fps is None else recording.fps
    if fps is None:
        raise UserError("it does not state its frame rate. Add it, as in task.clip_fps=30.")
    if not 1 <= fps <= 2000:
        raise UserError(f"its frame rate of {fps:g} is not between 1 and 2000 per second.")
    seconds = (len(recording.joints) - 1) / fps
    if not SHORTEST_S <= seconds <= room_s:
        raise UserError(
            f"it lasts {max(seconds, 0):.4g} s at {fps:g} frames per second. A clip takes at least "
            f"{SHORTEST_S} s, and all clips together at most {LONGEST_S} s."
        )
    return fps


def _matched(recording: Recording, skeleton: Skeleton, robot: Robot) -> tuple[Recording, str]:
    """The recording with its base, and only the robot's joints in their order; also remarks."""
    joints, remarks = skeleton.joint_names, ""
    if names := recording.names:
        places = joint_places(names, joints)
        if unused := [name for place, name in enumerate(names) if place not in places]:
            remarks += f", without its {some(unused)}, which the robot lacks"
        recording = replace(recording, joints=recording.joints[:, places])
    elif (count := recording.joints.shape[1]) != len(joints):
        base = f" after the base's {ROOT} columns" if recording.base is not None else ""
        raise UserError(
            f"it has {count} joints{base}, and the robot has {len(joints)}: {some(joints)}. "
            "Choose the robot that it was made for, or name its joints in a header."
        )
    _require_finite(recording, joints)
    if recording.toes is not None:
        recording = match_toe_positions(recording, skeleton, robot)
    if recording.bodies:
        _require_radians(recording.joints, skeleton)
        recording, remark = match_body_poses(recording, skeleton)
        remarks += remark
    return recording, remarks


def _require_finite(recording: Recording, joints: list[str]) -> None:
    base = recording.joints[:, :0] if recording.base is None else recording.base
    values = np.hstack([base, recording.joints])
    parts = ["the base's pose"] * base.shape[1] + joints
    for frame, column in np.argwhere(~np.isfinite(values))[:1]:
        raise UserError(
            f"frame {frame + 1} has {values[frame, column]} in {parts[column]}; NaN or infinite "
            f"values are in {(~np.isfinite(values)).any(axis=1).sum()} frames. Fill them in, or "
            "cut them off."
        )


def _poses(recording: Recording, skeleton: Skeleton) -> np.ndarray:
    """(frames, nq): a matched recording as qpos. Raises for wrong units or orders."""
    model = skeleton.model
    qpos = np.tile(model.key("home").qpos, (len(recording.joints), 1))
    _require_radians(recording.joints, skeleton)
    qpos[:, model.jnt_qposadr[skeleton.joints]] = _within_limits(recording, skeleton)
    if skeleton.floats:
        assert recording.base is not None
        _place_base(qpos, recording.base, recording.order, skeleton)
    return qpos


def _excess(angles: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """How far each of the angles (frames, joints) is beyond its joint's limits."""
    low, high = geometry.ranges(skeleton.model, skeleton.joints).T
    return np.maximum(low - angles, angles - high)


def _require_radians(angles: np.ndarray, skeleton: Skeleton) -> None:
    far = (_excess(angles, skeleton).max(axis=0) > 1).mean() > 0.5 and np.abs(angles).max() > 7
    if far and _excess(np.radians(angles), skeleton).max() < 1:
        raise UserError(
            f"its joint angles seem to be in degrees: they reach {np.abs(angles).max():.0f}. "
            "Convert them to radians."
        )


def _within_limits(recording: Recording, skeleton: Skeleton) -> np.ndarray:
    """The angles, clipped to the joints' limits. Raises if any is over the slack beyond them."""
    angles, slack = recording.joints, SIMULATED_SLACK if recording.simulated else SLACK
    low, high = geometry.ranges(skeleton.model, skeleton.joints).T
    if (beyond := _excess(angles, skeleton)).max() <= slack:
        return np.clip(angles, low, high)
    frame, joint = np.unravel_index(beyond.argmax(), beyond.shape)
    raise UserError(
        f"in frame {frame + 1}, {skeleton.joint_names[joint]} is {angles[frame, joint]:.3g}, "
        f"beyond its limits of {low[joint]:.3g} to {high[joint]:.3g}; "
        f"{(beyond > slack).any(axis=1).sum()} frames pass a limit. Check the order of the joints, "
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
    if np.median(base[:, 2]) > 10 * max(skeleton.standing, 1):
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
            f"its quaternions seem to be in the order {', '.join(other)}: only that puts the robot "
            f"upright on the floor. This format has {', '.join(order)}. Reorder them."
        )


def _resampled(
    qpos: np.ndarray, skeleton: Skeleton, old: np.ndarray, control_dt: float
) -> np.ndarray:
    """Interpolate `qpos` from the times `old` to the control rate, with slerp for the base."""
    new = np.minimum(np.arange(max(1, int(old[-1] / control_dt + 1e-3)) + 1) * control_dt, old[-1])
    result = np.stack([np.interp(new, old, column) for column in qpos.T], axis=1)
    if skeleton.floats:
        quat = slice(skeleton.root + 3, skeleton.root + ROOT)
        turns = Slerp(old, Rotation.from_quat(qpos[:, quat], scalar_first=True))(new)
        result[:, quat] = turns.as_quat(scalar_first=True)
    return result
