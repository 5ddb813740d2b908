"""The pose in which a legged robot stands, found by search within the joints' limits."""

from collections.abc import Collection

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.description import is_biped
from rlpipe.robots.infer import anatomy, limbs, linkage
from rlpipe.robots.infer.linkage import Linkage

# (biped, multiped): the share of its full length at which a leg stands, and the share from
# which it counts as straight. A straight leg cannot lift its foot or absorb a step.
BENT, STRAIGHT = (0.96, 0.7), (0.975, 0.92)
FOLDED, STARTS = 0.55, 8  # the share below which a leg is folded; random starts of the search
# A biped crouches by these further shares, until its knees are ROOM rad from their limits.
CROUCHES, ROOM = (0, 0.04, 0.08, 0.12, 0.16, 0.2), 0.5


class Leg:
    """One leg of an upright robot that faces +x, with its inverse kinematics. World frame.

    In the zero pose, `hangs` says that the foot is below the hip, and `at_zero` is its position.
    `point` is that point in the foot's frame, and `level` the foot's orientation when its sole is
    flat. `under` is the x and y at which it should stand.
    """

    def __init__(
        self,
        solver: Linkage,
        qpos: np.ndarray,
        foot: int,
        trunk: Collection[int],
        motors: Collection[int],
        biped: bool,
    ) -> None:
        self.solver, self.foot, self.biped = solver, foot, biped
        model = self.model = solver.model
        self.path = [joint for joint in geometry.chain(model, foot) if joint not in trunk]
        self.zero = qpos.copy()
        tied = [joint for joint in linkage.tied_to(model, self.path) if joint not in trunk]
        self.looped = any(set(tied) & loop for loop in linkage.loops(model).values())
        self.scalar = [joint for joint in tied if geometry.is_scalar(model, joint)]
        passive = [joint for joint in self.scalar if joint not in motors]
        self.springs = [joint for joint in passive if model.jnt_stiffness[joint] > 0]
        self.tendons = linkage.sprung_tendons(model, qpos, passive)
        for joints, values in ((self.scalar, model.qpos0), (self.springs, model.qpos_spring)):
            self.zero[model.jnt_qposadr[joints]] = values[model.jnt_qposadr[joints]]
        data = geometry.posed(model, self.zero)
        wheel = limbs.wheel_radius(model, data, foot)
        still = (self.path[-1:] if wheel else []) + ([] if self.looped else self.springs)
        self.joints = [joint for joint in tied if joint not in still]
        self.hip, tip = data.xanchor[self.path[0]].copy(), limbs.tip(model, data, foot)
        self.length = limbs.Limb(foot, self.path).length(model, data) + 1e-9
        hinges = [j for j in self.joints if geometry.is_hinge(model, j)]
        pitches = [joint for joint in hinges if abs(data.xaxis[joint, 1]) > 0.9]
        self.knees = pitches[1:-1]
        self.swings = len(pitches) >= 2  # the leg moves in the sagittal plane
        driven = set(self.joints) & set(motors)
        self.flat_footed = len(driven) >= 5 or (biped and len(driven & set(pitches)) >= 3)
        self.hangs = self.hip[2] - tip[2] > max(
            0.8 * np.linalg.norm(tip - self.hip), self.length / 2
        )
        self.level, points = data.xmat[foot].reshape(3, 3).copy(), tip
        if self.hangs and not wheel:
            sole = anatomy.sole_spheres(model, data, foot)[:, :3].mean(axis=0)
            points = data.xpos[foot] + self.level @ sole
            outline = geometry.body_outline(model, data, foot)
            if self.flat_footed and (laid := _flat_foot_rotation(outline)):
                self.level, points = laid[0] @ self.level, laid[1]
        elif self.flat_footed and not wheel:  # its sole is its broad side, away from the ankle
            corners = geometry.body_outline(model, data, foot)[:, :3]
            points = corners.mean(axis=0)
            down = np.linalg.svd(corners - points)[2][-1]
            down *= np.sign(down @ (points - data.xanchor[self.path[-1]])) or 1
            self.level = geometry.rotation_between(down, np.array([0, 0, -1.0])) @ self.level
        self.point, self.at_zero = geometry.to_local(data, foot, points), points
        # Where the foot belongs: under the highest joints that swing it, or where it hangs.
        tops = [
            j
            for j in pitches
            if not set(geometry.chain(model, model.jnt_bodyid[j]))
            & {other for other in pitches if other < j}
        ]
        self.under = points[:2].copy()
        if tops and not (
            self.hangs and abs(points[0] - data.xanchor[tops, 0].mean()) < self.length / 4
        ):
            self.under[0] = data.xanchor[tops, 0].mean()

    def place(self, qpos: np.ndarray) -> np.ndarray:
        """The foot's position at `qpos`."""
        self.solver.gaps(qpos)
        return self._place(self.solver.data)

    def depth(self, qpos: np.ndarray) -> float:
        """How far the foot is below the hip at `qpos`, in m."""
        return float(self.hip[2] - self.place(qpos)[2])

    def full_depth(self, qpos: np.ndarray, sprawls: bool) -> float:
        """How far the stretched leg reaches below the hip, in m."""
        at_zero = self.hip[2] - self.at_zero[2]
        if self.hangs and at_zero > STRAIGHT[0] * self.length:
            return at_zero
        goal = np.append(self.under, self.hip[2] - self.length)
        reached = self.depth(self.reaching(qpos, goal, sprawls))
        return at_zero if self.hangs and at_zero > STRAIGHT[not self.biped] * reached else reached

    def stands_at_zero(self, full_depth: float) -> bool:
        """Whether the zero pose is a stance already: within limits, bent, and above the foot."""
        low, high = geometry.limits(self.model, self.scalar)
        angles = self.zero[self.model.jnt_qposadr[self.scalar]]
        share = (self.hip[2] - self.at_zero[2]) / full_depth
        allowed = ((low <= angles) & (angles <= high)).all() and self.under[0] == self.at_zero[0]
        return bool(self.hangs and allowed and FOLDED < share < STRAIGHT[not self.biped])

    def has_room(self, qpos: np.ndarray) -> bool:
        """Whether the joints between hip and ankle are far enough from their limits to stride."""
        low, high = geometry.limits(self.model, self.knees)
        angles = qpos[self.model.jnt_qposadr[self.knees]]
        return self.looped or bool(np.all(np.minimum(angles - low, high - angles) >= ROOM))

    def reaching(self, qpos: np.ndarray, goal: np.ndarray, sprawls: bool) -> np.ndarray:
        """A qpos with the foot at `goal`. For a sprawling leg, only the goal's height counts."""
        model, scale = self.model, max(self.hip[2] - goal[2], 1e-3)

        def misfit(data: mujoco.MjData) -> np.ndarray:
            miss = (self._place(data) - goal) / scale * [not sprawls, not sprawls, 1]
            return np.append(miss, self.flat_footed * (data.xmat[self.foot] - self.level.ravel()))

        joints = [joint for joint in self.joints if joint in self.scalar]
        addresses, (low, high) = model.jnt_qposadr[joints], geometry.limits(model, joints)

        def flaws(pose: np.ndarray) -> tuple[float, ...]:
            gaps, data = self.solver.gaps(pose), self.solver.data
            miss = np.linalg.norm(np.append(misfit(data), gaps * linkage.CLOSURE))
            room = np.minimum(pose[addresses] - low, high - pose[addresses]).min(initial=1)
            ahead = data.xanchor[self.path, 0] - goal[0]
            wrong_way = (ahead[np.abs(ahead).argmax()] > 0) != self.biped and not sprawls
            return round(miss / 0.03), room < 0.1, wrong_way, round(np.abs(pose - qpos).sum(), 1)

        # A loop has several ways to close. Starting near the file's keeps to that one.
        starts = [0.7 * qpos[addresses] + 0.15 * (low + high) + 0.01]
        draws = np.random.default_rng(0).uniform(0.25, 0.75, (STARTS, len(joints)))
        starts += [qpos[addresses]] if self.looped else list(low + draws * (high - low))
        poses = []
        for angles in starts:
            start = qpos.copy()
            start[addresses] = angles
            pose = self.solver.solve(qpos, self.joints, self.springs, misfit, start, self.tendons)
            poses.append(pose)
            if not any(flaws(poses[0])[:3]):
                break
        best = min(poses, key=flaws)
        best[addresses] = np.round(best[addresses], 3).clip(low, high)
        return best

    def _place(self, data: mujoco.MjData) -> np.ndarray:
        return geometry.to_world(data, self.foot, self.point)


def _flat_foot_rotation(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The rotation that lays flat a foot which stands on its toe or heel, and its sole's middle.

    `outline` has spheres (x, y, z, radius). Returns None if the foot is flat, or has no long side.
    """
    pitches = np.radians(np.arange(-60, 60.1, 0.25))
    x, _, z, radius = outline.T
    ahead = np.outer(np.cos(pitches), x) + np.outer(np.sin(pitches), z)
    up = np.outer(np.cos(pitches), z) - np.outer(np.sin(pitches), x) - radius
    size = np.hypot(np.ptp(x), np.ptp(z))
    down = up <= up.min(axis=1, keepdims=True) + 0.01 * size
    support = np.where(down, ahead, -np.inf).max(axis=1) - np.where(down, ahead, np.inf).min(axis=1)
    longest = np.flatnonzero(support >= 0.99 * support.max())
    best = longest[len(longest) // 2]
    if support[best] <= max(size / 2, 3 * support[len(pitches) // 2]):
        return None
    cos, sin = np.cos(pitches[best]), np.sin(pitches[best])
    turn = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    return turn, outline[down[best], :3].mean(axis=0)


def find_stance(
    model: mujoco.MjModel, qpos: np.ndarray, feet: list[int], motors: Collection[int]
) -> np.ndarray:
    """A standing qpos: level feet under the hips, and the centre of mass over them.

    `motors` are the driven joints. A zero pose that is such a stance is kept, and so are sprawling
    legs that hold the body up.
    """
    trunk = set.intersection(*(set(geometry.chain(model, foot)) for foot in feet))
    solver, biped = Linkage(model), is_biped(feet)
    own = [foot for foot in feet if len(set(geometry.chain(model, foot)) - trunk) >= 2]
    legs = [Leg(solver, qpos, foot, trunk, motors, biped) for foot in own]
    if not legs:
        return qpos
    resting = [joint for leg in legs if not leg.looped for joint in leg.springs]
    qpos, addresses = qpos.copy(), model.jnt_qposadr[resting]
    qpos[addresses] = model.qpos_spring[addresses].clip(*geometry.limits(model, resting))
    sprawls = not all(leg.hangs or leg.swings for leg in legs)
    if sprawls and all(leg.depth(qpos) > 0.3 * leg.length for leg in legs):
        return qpos
    depths = [leg.full_depth(qpos, sprawls) for leg in legs]
    share = FOLDED if sprawls else BENT[not biped]

    def standing(level: float, shift: float = 0) -> np.ndarray:
        pose = qpos
        for leg in legs:
            pose = leg.reaching(pose, np.append(leg.under + np.array([shift, 0]), level), sprawls)
        return pose

    heights = [leg.at_zero[2] for leg in legs]
    if all(map(Leg.stands_at_zero, legs, depths)) and np.ptp(heights) < 0.02 * min(depths):
        pose, level = qpos, max(heights)
    else:
        stances = []
        for crouch in CROUCHES if biped and not sprawls else (0,):
            pairs = zip(legs, depths, strict=True)
            level = max(leg.hip[2] - (share - crouch) * depth for leg, depth in pairs)
            stances.append((pose := standing(level), level))
            if all(leg.has_room(pose) for leg in legs):
                break
        else:
            pose, level = stances[0]
    data = geometry.posed(model, pose)
    soles = np.vstack([anatomy.sole_outline(model, data, foot) for foot in feet])[:, 0]
    off_centre = data.subtree_com[model.body_rootid[feet[0]], 0] - (soles.min() + soles.max()) / 2
    balanced = abs(off_centre) < max(0.2 * np.ptp(soles), 0.01)
    return pose if balanced or sprawls else standing(level, off_centre)


def close_loops(model: mujoco.MjModel, qpos: np.ndarray, held: Collection[int]) -> np.ndarray:
    """A qpos near this one that satisfies all equalities. The joints `held` do not move."""
    if not model.neq or np.abs((solver := Linkage(model)).gaps(qpos)).max(initial=0) < 1e-6:
        return qpos
    free = [joint for joint in linkage.tied_to(model, held) if joint not in held]
    springs = [j for j in free if geometry.is_scalar(model, j) and model.jnt_stiffness[j] > 0]
    return solver.solve(qpos, free, springs, tendons=linkage.sprung_tendons(model, qpos, free))
