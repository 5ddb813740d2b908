"""Closed loops and coupled joints: which joints they tie together, and poses that close them."""

import copy
from collections.abc import Callable, Collection, Sequence

import mujoco
import numpy as np

from rlpipe.robots import geometry

Eq, Off = mujoco.mjtEq, mujoco.mjtDisableBit
Misfit = Callable[[mujoco.MjData], np.ndarray]
# Least-squares weights for closed loops, springs at rest and a small move. `misfit` has weight 1.
CLOSURE, SPRING, STAY = 100.0, 0.03, 0.003


def loops(model: mujoco.MjModel) -> dict[str, set[int]]:
    """The joints of each loop that an active `connect` or `weld` closes, by the equality's name."""
    found = {}
    for index in np.flatnonzero(model.eq_active0):
        if model.eq_type[index] in (int(Eq.mjEQ_CONNECT), int(Eq.mjEQ_WELD)):
            ends = [model.eq_obj1id[index], model.eq_obj2id[index]]
            if model.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_SITE):
                ends = model.site_bodyid[ends]
            first, second = (set(geometry.chain(model, body)) for body in ends)
            found[model.equality(index).name or f"equality {index}"] = first ^ second
    return found


def tied_to(model: mujoco.MjModel, joints: Collection[int]) -> list[int]:
    """The joints, and all that loops and couplings make move with them."""
    couplings = np.flatnonzero(model.eq_active0 & (model.eq_type == int(Eq.mjEQ_JOINT)))
    ties = [{model.eq_obj1id[i], model.eq_obj2id[i]} - {-1} for i in couplings]
    ties, found = [*ties, *loops(model).values()], set(joints)
    while more := set().union(*(tie for tie in ties if tie & found)) - found:
        found |= more
    return sorted(map(int, found))


def sprung_tendons(model: mujoco.MjModel, qpos: np.ndarray, joints: list[int]) -> list[int]:
    """The tendons with a stiffness that pull on any of the joints."""
    if not model.tendon_stiffness.any():
        return []
    pulls = geometry.tendon_jacobian(model, qpos)[:, geometry.dofs(model, joints)]
    return np.flatnonzero((np.abs(pulls) > 1e-9).any(axis=1) * model.tendon_stiffness).tolist()


class Linkage:
    """A solver for poses that satisfy a model's equalities. It ignores contacts."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model = copy.copy(model)
        model.opt.disableflags |= int(Off.mjDSBL_CONTACT | Off.mjDSBL_LIMIT)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self.data = mujoco.MjData(model)

    def gaps(self, qpos: np.ndarray) -> np.ndarray:
        """The violation of each equality row at `qpos`, in m or rad. Leaves `data` in that pose."""
        self.data.qpos[:] = qpos
        whole = self.model.neq or self.model.tendon_stiffness.any()
        (mujoco.mj_fwdPosition if whole else mujoco.mj_kinematics)(self.model, self.data)
        return self.data.efc_pos[: self.data.ne].copy()

    def jacobian(self, qpos: np.ndarray) -> np.ndarray:
        """(rows, nv): the Jacobian of `gaps` at `qpos`."""
        rows = len(self.gaps(qpos))
        return self.data.efc_J[: rows * self.model.nv].reshape(rows, self.model.nv).copy()

    def solve(
        self,
        qpos: np.ndarray,
        joints: Sequence[int],
        springs: Collection[int] = (),
        misfit: Misfit = lambda data: np.zeros(0),
        start: np.ndarray | None = None,
        tendons: Sequence[int] = (),
    ) -> np.ndarray:
        """Find a qpos near `qpos` that closes the loops and minimises `misfit`, by least squares.

        The joints `springs` and the `tendons` are drawn to their rest lengths. Only `joints` move,
        within their limits. The search begins at the pose `start`, or else at `qpos`.
        """
        from scipy.optimize import least_squares

        model = self.model
        scalar = [joint for joint in joints if geometry.is_scalar(model, joint)]
        balls = geometry.dofs(model, [joint for joint in joints if joint not in scalar])
        addresses, resting = model.jnt_qposadr[scalar], model.jnt_qposadr[list(springs)]
        low, high = geometry.limits(model, scalar)
        start = qpos if start is None else start

        def posed(values: np.ndarray) -> np.ndarray:
            pose, turn = start.copy(), np.zeros(model.nv)
            pose[addresses], turn[balls] = np.split(values, [len(scalar)])
            mujoco.mj_integratePos(model, pose, turn, 1)
            return pose

        def residuals(values: np.ndarray) -> np.ndarray:
            pose = posed(values)
            gaps, stretch = self.gaps(pose), (pose - model.qpos_spring)[resting]
            moved = np.append((pose - qpos)[addresses], values[len(scalar) :])
            lengths = self.data.ten_length[list(tendons)]
            pulled = lengths - np.clip(lengths, *model.tendon_lengthspring[list(tendons)].T)
            wanted = misfit(self.data)
            return np.hstack([CLOSURE * gaps, wanted, pulled, SPRING * stretch, STAY * moved])

        if not joints:
            return qpos
        free, inset = np.full(len(balls), np.pi), np.minimum(1e-4, (high - low) / 4)
        first = np.append(np.clip(start[addresses], low + inset, high - inset), 0 * free)
        bounds = np.append(low, -free), np.append(high, free)
        return posed(least_squares(residuals, first, bounds=bounds, max_nfev=150).x)


def followers(model: mujoco.MjModel, qpos: np.ndarray, driven: Sequence[int]) -> np.ndarray:
    """(len(driven), nq): the change of the passive joints' qpos per unit of each driven joint's."""
    passive = [joint for joint in tied_to(model, driven) if joint not in driven]
    rows = np.zeros((len(driven), model.nq))
    if passive:
        jacobian, dofs = Linkage(model).jacobian(qpos), geometry.dofs(model, passive)
        # Springs give way only where nothing else can.
        ease = np.where(model.jnt_stiffness[model.dof_jntid[dofs]] > 0, 1e-3, 1)
        inverse = ease[:, None] * np.linalg.pinv(jacobian[:, dofs] * ease, rcond=1e-6)
        for row, dof in zip(rows, model.jnt_dofadr[list(driven)], strict=True):
            speed, moved = np.zeros(model.nv), qpos.copy()
            speed[dofs] = -inverse @ jacobian[:, dof]
            mujoco.mj_integratePos(model, moved, speed, 1e-3)
            row[:] = np.round((moved - qpos) / 1e-3, 3)
    return rows
