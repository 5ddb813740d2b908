"""Finding a robot's limbs and which of them are legs, without knowing which way is up."""

import itertools
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.infer import linkage

ALIKE = 0.65  # the least ratio of the masses of two limbs that count as alike
ENDLESS = 8 * np.pi  # rad; a hinge with so wide a range counts as unlimited


@dataclass(frozen=True)
class Limb:
    """A chain of joints that ends in a collider. Chains that a loop joins are one limb."""

    end: int  # body
    joints: list[int]
    paired: bool = False  # it has a twin, and `joints` leaves out those that they share

    def mass(self, model: mujoco.MjModel) -> float:
        """The mass in kg of the links that the limb's joints move directly."""
        own = np.isin(model.body_weldid, model.jnt_bodyid[self.joints])
        return float(model.body_mass[own].sum())

    def path(self, model: mujoco.MjModel) -> list[int]:
        """The limb's joints on the direct path from the trunk to its end."""
        return [joint for joint in geometry.chain(model, self.end) if joint in self.joints]

    def hip(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """The point at which the limb joins the trunk, in the world frame."""
        return data.xanchor[self.path(model)[0]].copy()

    def length(self, model: mujoco.MjModel, data: mujoco.MjData) -> float:
        """The length in m along the limb's links, from hip to tip."""
        points = np.vstack([data.xanchor[self.path(model)], tip(model, data, self.end)])
        return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())


def tip(model: mujoco.MjModel, data: mujoco.MjData, end: int) -> np.ndarray:
    """The world position of a body's point that is farthest from its joint, or of a wheel's hub."""
    joint = geometry.chain(model, end)[-1]
    spheres = geometry.body_outline(model, data, end)
    if wheel_radius(model, data, end):
        axis, hub = data.xaxis[joint], data.xanchor[joint]
        return hub + axis * ((spheres[:, :3] - hub) @ axis).mean()
    return geometry.far_end(spheres, data.xanchor[joint])


def wheel_radius(model: mujoco.MjModel, data: mujoco.MjData, end: int) -> float:
    """The body's radius in m if it is round about an unlimited hinge, and otherwise zero."""
    if not (geometry.chain(model, end) and geometry.link_colliders(model, end)):
        return 0
    joint = geometry.chain(model, end)[-1]
    bounded = model.jnt_limited[joint] and np.ptp(model.jnt_range[joint]) < ENDLESS
    if not geometry.is_hinge(model, joint) or bounded:
        return 0
    spheres, angles = geometry.body_outline(model, data, end), np.arange(16) * np.pi / 8
    across = np.linalg.svd(data.xaxis[joint][None])[2][1:]
    offsets = (spheres[:, :3] - data.xanchor[joint]) @ across.T
    rim = (offsets @ [np.cos(angles), np.sin(angles)] + spheres[:, 3:]).max(axis=0)
    return float(rim.max()) if rim.min() > 0.85 * rim.max() else 0


def limb_ends(model: mujoco.MjModel, base: int) -> list[int]:
    """Jointed bodies below the base that carry no further joint."""
    jointed = [b for b in geometry.subtree(model, base) if b != base and model.body_jntnum[b]]
    inner = {parent for body in jointed for parent in geometry.ancestry(model, body)[:-1]}
    return [body for body in jointed if body not in inner]


def find_limbs(model: mujoco.MjModel, data: mujoco.MjData, base: int) -> list[Limb]:
    """The limbs that have at least two joints or a wheel, in the order of the file."""
    found = []
    for joints in _joined_chains(model, base):
        looped = any(joints & loop for loop in linkage.loops(model).values())
        bodies = sorted(set(model.jnt_bodyid[list(joints)].tolist()))
        options = [
            Limb(body, sorted(joints))
            for body in (bodies if looped else bodies[-1:])
            if geometry.link_colliders(model, body)
        ]
        if options:
            found.append(max(options, key=lambda limb: round(limb.length(model, data), 3)))
    for inner, outer in itertools.permutations(range(len(found)), 2):
        if found[inner].end in geometry.ancestry(model, found[outer].end)[:-1]:  # a loop on the way
            both = sorted({*found[inner].joints, *found[outer].joints})
            found[outer] = replace(found[outer], joints=both)
    passed = {body for limb in found for body in geometry.ancestry(model, limb.end)[:-1]}
    found = list({limb.end: limb for limb in found if limb.end not in passed}.values())
    limbs = [
        _without_shared_joints(model, limb, found)
        for limb in sorted(found, key=lambda limb: limb.end)
    ]
    return [limb for limb in limbs if len(limb.joints) > 1 or wheel_radius(model, data, limb.end)]


def likely_legs(model: mujoco.MjModel, limbs: list[Limb]) -> list[Limb]:
    """The heaviest set of limbs that are alike in mass and in their number of joints."""
    paired = {limb.joints[0]: limb for limb in limbs if limb.paired}.values()  # toes count once
    sets = [[other for other in paired if _alike(model, limb, other)] for limb in paired]
    sets = [legs for legs in sets if len(legs) > 1]
    return max(sets, key=lambda legs: sum(leg.mass(model) for leg in legs), default=[])


def _joined_chains(model: mujoco.MjModel, base: int) -> list[set[int]]:
    mounting = set(geometry.chain(model, base))
    chains = [set(geometry.chain(model, end)) - mounting for end in limb_ends(model, base)]
    for loop in linkage.loops(model).values():
        for one, other in itertools.combinations(list(chains), 2):
            if one in chains and other in chains and loop & (one - other) and loop & (other - one):
                chains = [chain for chain in chains if chain not in (one, other)] + [one | other]
    return chains


def _without_shared_joints(model: mujoco.MjModel, limb: Limb, limbs: list[Limb]) -> Limb:
    """The limb without the joints, such as a waist, that it shares with a similar limb.

    Toes are similar to each other too, but have fewer than three joints.
    """

    def own(one: Limb, other: Limb) -> Limb:
        return replace(one, joints=sorted(set(one.joints) - set(other.joints)), paired=True)

    options = [own(limb, o) for o in limbs if _alike(model, own(limb, o), own(o, limb))]
    long = [option for option in options if len(option.joints) >= 3]
    if long:
        return min(long, key=lambda option: len(option.joints))
    return max(options, key=lambda option: len(option.joints), default=limb)


def _alike(model: mujoco.MjModel, one: Limb, other: Limb) -> bool:
    lighter, heavier = sorted([one.mass(model), other.mass(model)])
    return len(one.joints) == len(other.joints) > 0 and lighter >= ALIKE * heavier
