"""Comparing the body poses in a motion file with the robot's own forward kinematics.

The comparison identifies the base and the joint order, and detects a clip of another robot.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot
from rlpipe.scene.motion.clip import Skeleton, body_frames
from rlpipe.scene.motion.columns import simplified
from rlpipe.scene.motion.recording import Bodies, Recording

FRAMES, MAX_BODIES = 60, 500  # frames that are compared; bodies of a file
TOLERANCE, LEAST_M = 0.035, 0.01  # of the standing height, as between revisions of one robot
TOE_TOLERANCE = 0.15  # of the standing height; a file's toe points differ from the soles
LEVER_M = 0.1  # a body that is turned by 1 rad counts as this far off
BASES = 8  # unnamed bodies that are tried as the base, from the first on


class Poses(NamedTuple):
    """Bodies in the base's frame: positions (frames, bodies, 3), and matrices (..., 3, 3)."""

    positions: np.ndarray
    rotations: np.ndarray | None


def match_body_poses(recording: Recording, skeleton: Skeleton) -> tuple[Recording, str]:
    """Find the base and the joint order under which the file's body poses fit the robot.

    The recording has either the robot's joints by name, or as many unnamed ones. Returns it with
    that base and order, and a remark for the clip's report.
    """
    bodies = recording.bodies
    assert bodies
    if bodies.positions.shape[1] > MAX_BODIES:
        raise UserError(f"it has over {MAX_BODIES} bodies. Save only those of the robot.")
    if not (recording.names or bodies.in_world) and _is_frozen(bodies, recording.joints):
        raise UserError(
            "its joints move, but its local_body_pos does not, so it cannot confirm which joints "
            "these are. Compute that array again, or add the joints' names as dof_names."
        )
    rows = np.unique(np.linspace(0, len(recording.joints) - 1, FRAMES).astype(int))
    orders = {"": np.arange(len(skeleton.joints))}
    orders |= {} if recording.names else _breadth_first(skeleton)
    ours = {key: _robot_poses(recording.joints[rows][:, o], skeleton) for key, o in orders.items()}
    misses = []
    for base in _possible_bases(recording, bodies, skeleton):
        theirs = _file_poses(bodies, base, rows)
        gaps = {key: _worst_gap(poses, theirs, bodies, skeleton) for key, poses in ours.items()}
        best = min(gaps, key=lambda key: round(gaps[key][0], 3))
        if gaps[best][0] <= max(TOLERANCE * skeleton.standing, LEAST_M):
            joints, remark = recording.joints[:, orders[best]], best and f", with its joints {best}"
            return replace(recording, joints=joints, base=base, order="wxyz"), remark
        misses.append(gaps[best])
    gap, name = min(misses)
    cause = "It was made for another robot, or its joints are in another order"
    raise UserError(
        f"its own body poses put '{name}' {100 * gap:.1f} cm from where its joint angles put that "
        f"body of this robot. {cause if not recording.names else 'It was made for another robot'}. "
        f"Retarget it{'' if recording.names else ', or add their names as joint_names'}."
    )


def match_toe_positions(recording: Recording, skeleton: Skeleton, robot: Robot) -> Recording:
    """Reorder the recording's legs to the robot's, by matching its toe positions to the feet."""
    toes, feet, model = recording.toes, robot.foot_ids.tolist(), skeleton.model
    assert toes is not None
    legs = [[skeleton.joints.index(j) for j in geometry.joints_to(model, foot)] for foot in feet]
    if len(legs) != toes.shape[1] or {len(leg) for leg in legs} != {3}:
        raise UserError("it is for a robot with four legs of three joints. Choose such a robot.")
    home = geometry.at_home(model)
    places = geometry.to_local(home, robot.base, home.xpos[feet])
    own = np.linalg.norm(places[:, None, :2] - toes.mean(axis=0)[:, :2], axis=2).argmin(axis=1)
    joints = np.zeros_like(recording.joints)
    for leg, index in zip(legs, own, strict=True):
        joints[:, leg] = recording.joints[:, 3 * index : 3 * index + 3]
    positions, rotations = _robot_poses(joints, skeleton, feet)
    assert rotations is not None
    positions += np.einsum("fbij,bj->fbi", rotations, robot.soles)
    gap = np.linalg.norm(positions - toes[:, own], axis=2).mean(axis=0).max()
    if not gap <= TOE_TOLERANCE * skeleton.standing:
        raise UserError(
            f"its own toe positions are {100 * gap:.1f} cm from where its joint angles put this "
            "robot's feet. It was made for another robot. Retarget it."
        )
    return replace(recording, joints=joints)


def _is_frozen(bodies: Bodies, joints: np.ndarray) -> bool:
    """Whether the bodies keep one pose throughout, although a joint moves."""
    return bool(not np.ptp(bodies.positions, axis=0).any() and np.ptp(joints, axis=0).max() > 0.1)


def _breadth_first(skeleton: Skeleton) -> dict[str, np.ndarray]:
    """Each joint's column if a file lists the tree level by level, as Isaac Lab does.

    Within a level, limbs come as in the robot's file, or by their names.
    """
    model, joints = skeleton.model, skeleton.joints
    chains = [[j for j in geometry.joints_to(model, model.jnt_bodyid[k]) if j <= k] for k in joints]
    named = [[model.joint(joint).name for joint in chain] for chain in chains]
    orders = {}
    for remark, paths in (("", chains), (" and by name", named)):
        listed = sorted(range(len(joints)), key=lambda j, paths=paths: (len(paths[j]), paths[j]))  # type: ignore[misc]
        orders[f"in breadth-first order{remark}"] = np.argsort(listed)
    return orders


def _possible_bases(recording: Recording, bodies: Bodies, skeleton: Skeleton) -> list[np.ndarray]:
    """Each pose (frames, 7) that may be the base's, with a quaternion w, x, y, z."""
    if recording.base is not None:
        return [recording.base[:, [0, 1, 2, *(3 + recording.order.index(p) for p in "wxyz")]]]
    assert bodies.quats is not None
    own, names = _body_keys(skeleton), [_key(name) for name in bodies.names or []]
    there = bodies.positions.any(axis=(0, 2)) | (not skeleton.floats)  # the world body stays at 0
    candidates = [names.index(own[0])] if own[0] in names else np.flatnonzero(there)[:BASES]
    if not len(candidates) or (names and own[0] not in names and len({*names} & {*own}) < 3):
        base = skeleton.model.body(skeleton.bodies[0]).name
        listed = f" ({some(bodies.names)})" if bodies.names else ""
        raise UserError(
            f"none of its bodies{listed} is the robot's base '{base}'. Rename that body, or choose "
            "the robot that the clip was made for."
        )
    return [np.hstack([bodies.positions[:, b], bodies.quats[:, b]]) for b in candidates]


def _robot_poses(joints: np.ndarray, skeleton: Skeleton, bodies: list[int] | None = None) -> Poses:
    """The poses of the skeleton's bodies, or of `bodies`, that these joint positions give."""
    model = skeleton.model
    qpos = np.tile(model.key("home").qpos, (len(joints), 1))
    qpos[:, model.jnt_qposadr[skeleton.joints]] = joints
    positions, quats = body_frames(model, qpos, [skeleton.bodies[0], *(bodies or skeleton.bodies)])
    return _from_base(positions[:, 1:], quats[:, 1:], np.hstack([positions[:, 0], quats[:, 0]]))


def _file_poses(bodies: Bodies, base: np.ndarray, rows: np.ndarray) -> Poses:
    if not bodies.in_world:
        return Poses(bodies.positions[rows], None)
    quats = None if bodies.quats is None else bodies.quats[rows]
    return _from_base(bodies.positions[rows], quats, base[rows])


def _from_base(positions: np.ndarray, quats: np.ndarray | None, base: np.ndarray) -> Poses:
    def matrices(quats: np.ndarray) -> np.ndarray:
        flat = quats.reshape(-1, 4) + np.array([1e-12, 0, 0, 0])  # an unused body may be all zeros
        return Rotation.from_quat(flat, scalar_first=True).as_matrix().reshape(len(base), -1, 3, 3)

    turn = matrices(base[:, 3:])
    rotations = None if quats is None else turn.swapaxes(2, 3) @ matrices(quats)
    return Poses((positions - base[:, None, :3]) @ turn[:, 0], rotations)


def _worst_gap(ours: Poses, theirs: Poses, bodies: Bodies, skeleton: Skeleton) -> tuple[float, str]:
    """How far in m the robot's worst body is from its counterpart in the file, and its name.

    Bodies are paired by name, or else each with its nearest. Only those with a joint have to agree.
    """
    model = skeleton.model
    gaps = np.linalg.norm(ours.positions[:, :, None] - theirs.positions[:, None], axis=3)
    if ours.rotations is not None and theirs.rotations is not None:
        # Two models may orient a body's frame differently, but then by a constant rotation.
        moves = [r @ r[0].swapaxes(1, 2) for r in (ours.rotations, theirs.rotations)]
        cosines = (np.einsum("faij,fbij->fab", *moves) - 1) / 2
        gaps = np.maximum(gaps, LEVER_M * np.arccos(np.clip(cosines, -1, 1)))
    gaps = np.quantile(gaps, 0.97, axis=0)
    jointed = np.flatnonzero(model.body_jntnum[skeleton.bodies])
    own, names = _body_keys(skeleton), [_key(name) for name in bodies.names or []]
    pairs = [(a, b) for a, b in itertools.product(jointed, range(len(names))) if own[a] == names[b]]
    used = np.flatnonzero(bodies.positions.any(axis=(0, 2)) | (not bodies.in_world))
    if len(pairs) < min(len(jointed), len(used)) / 2:
        if len(used) >= len(jointed):
            pairs = [(a, int(gaps[a].argmin())) for a in jointed]
        else:  # the file has only some of the bodies
            pairs = [(gaps[:, b].argmin(), int(b)) for b in used]
    found = [(float(gaps[a, b]), model.body(skeleton.bodies[a]).name) for a, b in pairs]
    return max(found, default=(0.0, ""))


def _body_keys(skeleton: Skeleton) -> list[str]:
    return [_key(skeleton.model.body(body).name) for body in skeleton.bodies]


def _key(name: str) -> str:
    """A body's name without a prefix such as `robot/`, a suffix `_link`, case and punctuation."""
    return simplified(name.rpartition("/")[2]).removesuffix("link")
