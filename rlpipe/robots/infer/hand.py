"""Finding an arm's hand and its tool point from the model's structure."""

import re

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.geometry import welded_to
from rlpipe.robots.infer.limbs import limb_ends
from rlpipe.robots.names import matching, names_of

TOOL_NAME = re.compile(r"tip|tcp|pinch|grasp|attach|gripper|(^|_)ee", re.IGNORECASE)
CLOSED = 0.35  # a jaw's tip comes at least this near the fixed tip, as a share of the widest gap
POSES = 25  # jaw positions that are sampled across its range


def find_tip(model: mujoco.MjModel, base: int, config: RobotConfig) -> tuple[int, np.ndarray]:
    """An arm's end effector, and the tool point in its frame.

    Without `robot.end_effector`, it is the last body before the chain ends, forks into fingers, or
    goes on into a single moving jaw.
    """
    if config.end_effector:
        sites = names_of(model, "site")
        names = [*sites, *names_of(model, "body")]
        name = matching([config.end_effector], names, "robot.end_effector")[0]
        if name in sites:
            return int(model.site(name).bodyid[0]), model.site(name).pos.copy()
        hand = model.body(name).id
    else:
        depths = {end: len(geometry.joints_to(model, end)) for end in limb_ends(model, base)}
        fingers = [end for end, depth in depths.items() if depth >= max(depths.values()) - 2]
        chains = [set(geometry.ancestry(model, end)) for end in fingers]
        hand = max(set.intersection(*chains)) if chains else base
        if fingers == [hand] and _opposed_tip(model, hand) is not None:
            hand = int(model.body_weldid[model.body_parentid[hand]])
    if len(geometry.joints_to(model, hand)) < 2:
        raise UserError(
            "Found no arm: there is no single chain of two or more joints that ends in a hand. "
            "Set robot.end_effector=SITE_OR_BODY. For a legged robot, use task=walking."
        )
    jaws = limb_ends(model, hand)
    fixed_tip = _opposed_tip(model, jaws[0]) if len(jaws) == 1 else None
    data = geometry.posed(model, model.qpos0)
    return hand, geometry.to_local(data, hand, _tool_point(model, data, hand, fixed_tip))


def _opposed_tip(model: mujoco.MjModel, jaw: int) -> np.ndarray | None:
    """The tip of the fixed finger on which the body `jaw` closes, or None if it is no jaw.

    A jaw's tip moves across the hand, and comes to the farthest point of the link that carries it.
    The result is in the world frame, at qpos0.
    """
    joints, palm = geometry.joints_to(model, jaw), model.body_parentid[jaw]
    solid = all(geometry.link_colliders(model, body) for body in (jaw, palm))
    if len(joints) < 4 or model.body_jntnum[jaw] != 1 or not solid:
        return None
    data = geometry.posed(model, model.qpos0)
    wrist = data.xanchor[joints[-2]].copy()
    root = data.xanchor[joints[-1]] if geometry.is_hinge(model, joints[-1]) else wrist
    fixed = geometry.far_end(geometry.body_outline(model, data, palm), wrist)
    moving = geometry.far_end(geometry.body_outline(model, data, jaw), root)
    moving = geometry.to_local(data, jaw, moving)
    offsets = np.zeros((POSES, 3))
    for row, position in enumerate(np.linspace(*geometry.limits(model, joints[-1:]), POSES)):
        data.qpos[model.jnt_qposadr[joints[-1:]]] = position
        mujoco.mj_kinematics(model, data)
        offsets[row] = geometry.to_world(data, jaw, moving) - fixed
    gaps = np.linalg.norm(offsets, axis=1)
    nearest = min(gaps.argmin(), POSES - 2)
    stroke, pointing = offsets[nearest + 1] - offsets[nearest], fixed - wrist
    across = abs(stroke @ pointing) < 0.7 * np.linalg.norm(stroke) * np.linalg.norm(pointing)
    return fixed if across and gaps.min() < CLOSED * gaps.max() else None


def _tool_point(
    model: mujoco.MjModel, data: mujoco.MjData, hand: int, fixed_tip: np.ndarray | None
) -> np.ndarray:
    """A site or a frame that is named like a tool point, or else the fingertips; world frame."""
    for site in np.flatnonzero(np.isin(model.site_bodyid, welded_to(model, hand))):
        if TOOL_NAME.search(model.site(site).name):
            return data.site_xpos[site]
    tips = _fingertips(model, data, hand) if fixed_tip is None else fixed_tip
    near = 0.25 * np.linalg.norm(tips - data.xpos[hand])  # this rules out a frame at the flange
    for body in set(welded_to(model, hand)) & set(geometry.subtree(model, hand)):
        named = TOOL_NAME.search(model.body(body).name) and not model.body_geomnum[body]
        if named and np.linalg.norm(data.xpos[body] - tips) < near:
            return data.xpos[body]
    return tips


def _fingertips(model: mujoco.MjModel, data: mujoco.MjData, hand: int) -> np.ndarray:
    """The middle of the farthest geoms of the bodies in which the hand ends; world frame."""
    bodies = geometry.subtree(model, hand)
    ends = [body for body in bodies if body not in model.body_parentid[bodies]]
    centres = data.geom_xpos[np.isin(model.geom_bodyid, ends)]
    if not len(centres):
        return data.xpos[ends].mean(axis=0)
    distances = np.linalg.norm(centres - data.xpos[hand], axis=1)
    return centres[distances > 0.8 * distances.max() - 1e-9].mean(axis=0)
