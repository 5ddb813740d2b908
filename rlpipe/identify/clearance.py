"""Self-collision checks for the chirp: which bodies come too close, and which joints cause it."""

import copy

import mujoco
import numpy as np

from rlpipe.identify.rig import Servos
from rlpipe.robots import geometry

CLEARANCE_M = 0.005
RESPONSIBLE_SHARE = 0.3  # of the largest joint's contribution to the approach of two bodies
Collisions = dict[tuple[int, ...], np.ndarray]  # by body pair: a mask of the responsible joints


class ClearanceCheck:
    """A copy of the model in which all colliders can collide, whatever its file excludes."""

    def __init__(self, model: mujoco.MjModel, servos: Servos) -> None:
        self.model, self.data, self.servos = copy.copy(model), mujoco.MjData(model), servos
        model, solid = self.model, geometry.all_colliders(model)
        model.geom_contype[solid] = model.geom_conaffinity[solid] = 1
        model.body_contype[:] = model.body_conaffinity[:] = 1
        model.geom_margin[solid], model.body_margin[:] = CLEARANCE_M / 2, CLEARANCE_M
        model.exclude_signature[:] = -1
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        self.home, self.at_home = model.key("home").qpos, dict[tuple[int, ...], float]()
        for contact in self._contacts(self.home):
            pair = tuple(contact.geom.tolist())
            self.at_home[pair] = min(contact.dist, self.at_home.get(pair, np.inf))

    def touching(self, qpos: np.ndarray) -> Collisions:
        """The pairs of bodies that are within `CLEARANCE_M` at `qpos`, with the joints responsible.

        A pair that is close in the default pose counts only below half of that distance. Pairs that
        overlap there never count, nor does a link with its parent.
        """
        model, found = self.model, {}
        for contact in self._contacts(qpos):
            usual = self.at_home.get(tuple(contact.geom.tolist()), np.inf)
            bodies = tuple(model.geom_bodyid[contact.geom].tolist())
            hinged = any(model.body_parentid[a] == b != 0 for a, b in (bodies, bodies[::-1]))
            if contact.dist < usual / 2 and usual > 0 and not hinged:
                found[bodies] = self._responsible_joints(contact, bodies)
        return found

    def _contacts(self, qpos: np.ndarray) -> list[mujoco.MjContact]:
        self.data.qpos[:] = qpos
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_collision):
            stage(self.model, self.data)
        return list(self.data.contact)

    def _responsible_joints(self, contact: mujoco.MjContact, bodies: tuple[int, ...]) -> np.ndarray:
        jacobians, servos = np.zeros((2, 3, self.model.nv)), self.servos
        for jacobian, body in zip(jacobians, bodies, strict=True):
            mujoco.mj_jac(self.model, self.data, jacobian, None, contact.pos, body)
        closing = contact.frame[:3] @ (jacobians[0] - jacobians[1])[:, servos.dofs]
        approach = np.abs(closing * (self.data.qpos - self.home)[servos.qpos])
        return approach >= RESPONSIBLE_SHARE * approach.max()
