"""The left-right mirror image of a scene's parts and states."""

import copy
from functools import cached_property

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.geometry import Joint
from rlpipe.robots.infer.symmetry import TOLERANCE_M
from rlpipe.robots.robot import Robot

Signed = tuple[np.ndarray, np.ndarray]  # a mirror image is values[..., order] * sign


class Reflection:
    """Reflection in the vertical plane that runs through a robot's base in its default pose.

    The robot's own joints must mirror each other (`Agent.mirror`). Other parts are paired by where
    they are in that pose, and a part without a partner counts as its own image.
    """

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model = robot, robot.model
        self.home = geometry.at_home(self.model)
        self.origin = self.home.xpos[robot.base].copy()
        left = self.home.xmat[robot.base, 1::3] * [1, 1, 0]
        self.normal = left / np.linalg.norm(left)
        self.matrix = np.eye(3) - 2 * np.outer(self.normal, self.normal)
        order, sign = np.array(robot.info.mirror).T
        self.action: Signed = order, sign

    def points(self, points: np.ndarray) -> np.ndarray:
        """The mirror images of points (..., 3) in the world frame."""
        return self.origin + (points - self.origin) @ self.matrix

    @cached_property
    def joints(self) -> Signed:
        """Each joint's partner, and the sign between their angles. It is 0 without a partner."""
        model, home, ids = self.model, self.home, self.robot.joint_ids
        scalar = np.array([geometry.is_scalar(model, joint) for joint in range(model.njnt)])
        turns = np.where(model.jnt_type == int(Joint.mjJNT_HINGE), -1, 1)[:, None]
        alignment = np.where(scalar, (turns * home.xaxis @ self.matrix) @ home.xaxis.T, 1)
        fits = (np.abs(alignment) > 0.98) & (model.jnt_type == model.jnt_type[:, None])
        fits &= self._distances(home.xanchor) < TOLERANCE_M
        fits[ids] = fits[:, ids] = False
        order, found = _pairs(self._distances(home.xipos[model.jnt_bodyid]), fits)
        sign = found * np.sign(alignment[np.arange(model.njnt), order])
        order[ids], sign[ids] = ids[self.action[0]], self.action[1]
        return order, sign

    @cached_property
    def dofs(self) -> np.ndarray:
        """Each degree of freedom's partner."""
        starts, joints = self.model.jnt_dofadr, self.model.dof_jntid
        return np.arange(self.model.nv) - starts[joints] + starts[self.joints[0][joints]]

    @cached_property
    def bodies(self) -> np.ndarray:
        """Each body's partner."""
        gaps = self._distances(self.home.xipos) + self._distances(self.home.xpos)
        masses = self.model.body_mass
        unlike = np.abs(masses - masses[:, None]) / (masses + masses[:, None] + 1e-9)
        return _pairs(gaps + TOLERANCE_M * unlike, gaps < 4 * TOLERANCE_M)[0]

    @cached_property
    def geoms(self) -> np.ndarray:
        """Each geom's partner."""
        model, gaps = self.model, self._distances(self.home.geom_xpos)
        fits = (gaps < 2 * TOLERANCE_M) & (model.geom_type == model.geom_type[:, None])
        fits &= model.geom_group == model.geom_group[:, None]
        return _pairs(gaps + np.abs(model.geom_rbound - model.geom_rbound[:, None]), fits)[0]

    @cached_property
    def actuators(self) -> Signed:
        """Each actuator's partner, and the sign between their controls."""
        order, sign, ids = np.arange(self.model.nu), np.ones(self.model.nu), self.robot.actuator_ids
        direct = np.flatnonzero(self.model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
        on_joint = {self.model.actuator_trnid[actuator, 0]: actuator for actuator in direct}
        for joint, actuator in on_joint.items():
            order[actuator] = on_joint.get(self.joints[0][joint], actuator)
            sign[actuator] = self.joints[1][joint] or 1
        order[ids], sign[ids] = ids[self.action[0]], self.action[1]
        return order, sign

    @cached_property
    def velocities(self) -> np.ndarray:
        """(nv, nv): the matrix that mirrors qvel, as `qvel @ matrix`. Unpaired joints get zeros."""
        model, image = self.model, np.zeros((self.model.nv, self.model.nv))
        frames = self.home.xmat[model.jnt_bodyid].reshape(-1, 3, 3)
        for joint, (partner, sign) in enumerate(zip(*self.joints, strict=True)):
            own, other = geometry.dofs(model, [joint]), geometry.dofs(model, [partner])
            if len(own) == 1:
                image[own, other] = sign
                continue
            local = frames[joint].T @ self.matrix @ frames[partner]
            image[np.ix_(own[-3:], other[-3:])] = -sign * local
            if len(own) == 6:
                image[np.ix_(own[:3], other[:3])] = sign * self.matrix
        return image

    def pose(self, step: np.ndarray) -> np.ndarray:
        """The qpos that lies `step` (nv,) from the default pose. Mirrored steps mirror it."""
        qpos = self.home.qpos.copy()
        mujoco.mj_integratePos(self.model, qpos, step, 1)
        return qpos

    def paired(self, values: np.ndarray) -> np.ndarray:
        """Values (..., nv), with zeros for the joints that have no partner."""
        return values * self.velocities.any(axis=1)

    def balanced_model(self) -> mujoco.MjModel:
        """A copy of the model in which partners share the mean of their inertias and gains."""
        model, home, twin = copy.copy(self.model), self.home, self.bodies
        axes = home.ximat.reshape(-1, 3, 3)
        tensors = axes * model.body_inertia[:, None] @ axes.swapaxes(1, 2)
        tensors = (tensors + self.matrix @ tensors[twin] @ self.matrix) / 2
        images = self.points(home.xipos[twin])
        for body in np.flatnonzero(np.linalg.norm(images - home.xipos, axis=1) < 4 * TOLERANCE_M):
            frame = home.xmat[body].reshape(3, 3)
            model.body_inertia[body], own = np.linalg.eigh(frame.T @ tensors[body] @ frame)
            mujoco.mju_mat2Quat(model.body_iquat[body], (own * np.linalg.det(own)).ravel())
            model.body_ipos[body] += (images[body] - home.xipos[body]) @ frame / 2
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        for values, order in (
            (model.body_mass, twin),
            (model.dof_armature, self.dofs),
            (model.dof_damping, self.dofs),
            (model.dof_frictionloss, self.dofs),
            (model.actuator_gainprm, self.actuators[0]),
            (model.actuator_biasprm, self.actuators[0]),
        ):
            values[:] = (values + values[order]) / 2
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """(n, n): the distance in m from each point's mirror image to each point."""
        images = self.points(points)
        squares = (
            np.square(images).sum(1)[:, None] + np.square(points).sum(1) - 2 * images @ points.T
        )
        return np.sqrt(np.maximum(squares, 0))


def _pairs(costs: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match parts greedily by cost. Returns each part's partner or itself, and which have one."""
    order, found = np.arange(len(costs)), np.zeros(len(costs), bool)
    candidates = np.argwhere(allowed)
    for one, other in candidates[np.argsort(costs[allowed].round(6), kind="stable")]:
        if not (found[one] or found[other]):
            order[[one, other]], found[[one, other]] = (other, one), True
    return order, found
