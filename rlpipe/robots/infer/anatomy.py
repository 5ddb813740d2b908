"""Finding the base and the feet from a model's structure."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.infer import limbs, linkage
from rlpipe.robots.names import matching, names_of

SOLE_M = 0.01  # colliders that come this close to a foot's lowest point belong to its sole


class Parts(NamedTuple):
    """The bodies that a task needs of a robot, by name."""

    base: str
    feet: list[str]
    hand: tuple[str, np.ndarray] | None  # an arm's end effector, and its tool point in that frame
    axes: dict[str, str]  # see `Agent.axes`

    def ends(self, model: mujoco.MjModel) -> list[int]:
        """The ids of the bodies in which the limbs end: the hand, or else the feet."""
        return [model.body(name).id for name in ([self.hand[0]] if self.hand else self.feet)]


def find_base(model: mujoco.MjModel, config: RobotConfig) -> int:
    """The base body: `robot.base`, or else the root of the tree with the most joints."""
    if config.base:
        return model.body(matching([config.base], names_of(model, "body"), "robot.base")[0]).id
    if not model.njnt:
        raise UserError("The model has no joints, so there is nothing to control.")
    return int(np.bincount(model.body_rootid[model.jnt_bodyid]).argmax())


def named_feet(model: mujoco.MjModel, patterns: list[str]) -> list[int]:
    """The bodies that the patterns of `robot.feet` match."""
    return [model.body(n).id for n in matching(patterns, names_of(model, "body"), "robot.feet")]


def find_feet(
    model: mujoco.MjModel, data: mujoco.MjData, base: int, config: RobotConfig
) -> list[int]:
    """The foot bodies: `robot.feet`, or else the limb ends that reach lowest when stretched."""
    if config.feet:
        feet = named_feet(model, config.feet)
        for foot in feet:
            if not geometry.link_colliders(model, foot):
                raise UserError(f"robot.feet: {model.body(foot).name} has no geom that collides.")
        return feet
    found, top = limbs.find_limbs(model, data, base), data.xpos[base, 2]
    depths, reaches = {}, {}
    for limb in found:
        geoms = geometry.link_colliders(model, limb.end)
        depths[limb.end] = top - geometry.bottom(model, data, geoms)
        if limb.paired:
            stretched = top - limb.hip(model, data)[2] + limb.length(model, data)
            reaches[limb.end] = max(depths[limb.end], stretched)
    farthest = max(reaches.values(), default=0)
    least = max(0.8 * max(depths.values(), default=0), 0.5 * farthest, 0)
    feet = [
        end
        for end, depth in depths.items()
        if (reaches[end] > max(0.8 * farthest, least) if end in reaches else depth > least)
    ]
    if len(feet) < 2:
        raise UserError(
            f"Found no legs under the body '{model.body(base).name}': a leg has two or more "
            "joints and ends in a colliding geom below the base. Set robot.feet=[BODY,...], and "
            "robot.up if it is not +z. For an arm, use task=reach."
        )
    return feet


def limb_joints(model: mujoco.MjModel, ends: list[int]) -> list[int] | None:
    """The joints that move the bodies `ends`, directly or through loops. None without `ends`."""
    chains = [joint for end in ends for joint in geometry.chain(model, end)]
    return linkage.tied_to(model, chains) if ends else None


def wheels(model: mujoco.MjModel, data: mujoco.MjData, feet: list[int]) -> dict[int, float]:
    """The radius in m of each foot that is a wheel with a level axle, by the wheel's joint."""
    radii = {
        geometry.chain(model, f)[-1]: r for f in feet if (r := limbs.wheel_radius(model, data, f))
    }
    return {joint: radius for joint, radius in radii.items() if abs(data.xaxis[joint, 2]) < 0.5}


def sole_geoms(model: mujoco.MjModel, data: mujoco.MjData, foot: int) -> list[int]:
    """A foot's lowest colliders, without a shank that ends just above a small foot."""
    geoms = geometry.link_colliders(model, foot)
    outlines = {geom: geometry.outline(model, data, geom) for geom in geoms}
    bottoms = {geom: (s[:, 2] - s[:, 3]).min() for geom, s in outlines.items()}
    tall = {geom: (s[:, 2] + s[:, 3]).max() - bottoms[geom] for geom, s in outlines.items()}
    lowest = min(geoms, key=bottoms.__getitem__)
    near = [geom for geom in geoms if bottoms[geom] < bottoms[lowest] + SOLE_M]
    return [geom for geom in near if tall[geom] < 3 * tall[lowest] + SOLE_M]


def sole_outline(model: mujoco.MjModel, data: mujoco.MjData, foot: int) -> np.ndarray:
    """(n, 4): world-frame spheres (x, y, z, radius) that can touch the ground. A wheel has one."""
    if radius := limbs.wheel_radius(model, data, foot):
        return np.append(limbs.tip(model, data, foot), radius)[None]
    spheres = geometry.outlines(model, data, sole_geoms(model, data, foot))
    heights = spheres[:, 2] - spheres[:, 3]
    return spheres[heights < heights.min() + 2 * SOLE_M]


def sole_spheres(model: mujoco.MjModel, data: mujoco.MjData, foot: int) -> np.ndarray:
    """(n, 4): the spheres of `sole_outline`, in the foot's frame."""
    spheres = sole_outline(model, data, foot)
    return np.column_stack([geometry.to_local(data, foot, spheres[:, :3]), spheres[:, 3]])


def leg_reach(model: mujoco.MjModel, data: mujoco.MjData, feet: list[int]) -> float:
    """The longest distance from hip to sole in m. For sprawling legs it exceeds the height."""
    trunk = set.intersection(*(set(geometry.chain(model, foot)) for foot in feet))
    legs = {foot: [j for j in geometry.chain(model, foot) if j not in trunk] for foot in feet}
    spans = [
        sole_outline(model, data, foot)[:, :3].mean(axis=0) - data.xanchor[joints[0]]
        for foot, joints in legs.items()
        if joints
    ]
    return float(max(map(np.linalg.norm, spans), default=0))
