"""A fixed-base simulation that replays a log's targets for many parameter sets at once."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from rlpipe.errors import UserError
from rlpipe.identify.logs import Log
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import DIRECT, is_servo, servo_gains
from rlpipe.scene.lean import drop_visual_meshes
from rlpipe.system.mujoco_log import silence_mujoco
from rlpipe.system.resources import usable_cores

FIELDS = ("armature", "damping", "frictionloss")
KINDS = (*FIELDS, "bias")
CHUNK = 2000  # steps of one call, whose controls and positions are all in memory at once


class Motors(NamedTuple):
    """A batch of motor parameter sets."""

    joints: np.ndarray  # (sets, joints, KINDS). An encoder reads the true angle plus its bias
    delay: np.ndarray  # (sets,): s from a target to the servo
    stiffness: np.ndarray  # (sets,): a factor on every kp


class Servos:
    """The position servos of a model that sit directly on a joint."""

    def __init__(self, model: mujoco.MjModel, names: Sequence[str] | None = None) -> None:
        found = {
            model.joint(joint).name: actuator
            for actuator, (joint, _) in enumerate(model.actuator_trnid)
            if model.actuator_trntype[actuator] in DIRECT and is_servo(model, actuator)
        }
        if not found:
            raise UserError(
                "The robot has no position servo on a joint. Set robot.control=position."
            )
        self.names = list(names or sorted(found, key=lambda name: model.joint(name).id))
        self.actuators = np.array([found[name] for name in self.names])
        self.joints = model.actuator_trnid[self.actuators, 0]
        self.qpos, self.dofs = model.jnt_qposadr[self.joints], model.jnt_dofadr[self.joints]
        self.kp, self.kd = servo_gains(model, self.actuators)
        self.limits = geometry.ranges(model, self.joints)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Each joint's limits, which may be infinite."""
        return dict(zip(self.names, map(tuple, self.limits.tolist()), strict=True))


def held_in_air(spec: mujoco.MjSpec, base: str) -> mujoco.MjModel:
    """Compile a stored model with its base fixed. A floating base is raised by 100 m."""
    drop_visual_meshes(spec)
    free = spec.compile()
    data, pose = geometry.at_home(free), free.key("home")
    spec.delete(spec.key("home"))
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    body = spec.body(base)
    for joint in [joint for joint in body.joints if joint.type == geometry.Joint.mjJNT_FREE]:
        spec.delete(joint)
        body.pos, body.quat = data.body(base).xpos + np.array([0, 0, 100]), data.body(base).xquat
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    model = spec.compile()
    qpos = np.concatenate([data.joint(model.joint(j).name).qpos for j in range(model.njnt)])
    spec.add_key(name="home", qpos=qpos, ctrl=pose.ctrl)
    return spec.compile()


class Rig:
    """A fixed-base simulation of the logged joints. The other joints hold their default pose."""

    def __init__(self, model: mujoco.MjModel, joints: Sequence[str]) -> None:
        self.model, self.servos = copy.copy(model), Servos(model, joints)
        dofs = self.servos.dofs
        columns = [getattr(model, f"dof_{name}")[dofs] for name in FIELDS]
        self.priors = np.column_stack([*columns, np.zeros(len(dofs))])
        self.inertias = model.dof_M0[dofs].copy()
        # With the base fixed, no limb moves another, unless a tendon or a loop ties them.
        self.limbs = model.dof_treeid[dofs] * (not (model.neq or model.ntendon))
        own = self.model
        own.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        own.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
        own.opt.iterations, own.opt.ls_iterations, own.opt.tolerance = 50, 50, 1e-10
        own.actuator_ctrllimited[:] = 0
        own.dof_frictionloss[dofs] += 1e-9  # or MuJoCo would leave friction out
        silence_mujoco()  # a trial may diverge

    def replay(self, log: Log, motors: Motors, timestep: float, start: int = 0) -> np.ndarray:
        """(sets, rows, the log's joints): what the encoders would have read at each row.

        The simulation of each stretch begins in the state of its row `start`.
        """
        self.model.opt.timestep = timestep
        batch = Batch(self.model, len(motors.delay), len(usable_cores()))
        for kind, name in enumerate(FIELDS):
            batch.expand(f"dof_{name}")[:, self.servos.dofs] = motors.joints[..., kind]
        for name, column in (("actuator_gainprm", 0), ("actuator_biasprm", 1)):
            batch.expand(name)[:, self.servos.actuators, column] *= motors.stiffness[:, None]
        batch.set_const()
        own = [self.servos.names.index(joint) for joint in log.joints]
        states = np.stack([log.positions, log.speeds()], axis=1)
        parts = [
            self._stretch(batch, log.rows(rows), states[rows][: start + 1][-1], own, motors)
            for rows in log.stretches()
        ]
        return np.concatenate(parts, axis=1)

    def _stretch(
        self, batch: Batch, log: Log, first_state: np.ndarray, own: list[int], motors: Motors
    ) -> np.ndarray:
        """Replay rows without a gap, from `first_state` (2, joints): positions and speeds."""
        if len(log.time) < 2:
            return np.broadcast_to(log.positions, (len(motors.delay), *log.positions.shape))
        servos, home, step = self.servos, self.model.key("home"), self.model.opt.timestep
        bias, columns = motors.joints[:, None, own, -1], servos.qpos[own]
        batch.reset()
        qpos = batch.bind("qpos")
        qpos[:] = home.qpos
        qpos[:, columns] = first_state[0] - bias[:, 0]
        batch.bind("qvel")[:, servos.dofs[own]] = first_state[1]
        path, found = qpos[:, None, columns], []
        places = (log.time - log.time[0]) / step
        count = int(places[-1]) + 1
        delays, which = np.unique(motors.delay, return_inverse=True)
        starts = log.time[0] + step * np.arange(count)
        targets = np.array([log.held_targets(starts - delay, step) for delay in delays])
        for first in range(0, count, CHUNK):
            chunk = targets[which, first : first + CHUNK] - bias
            ctrl = np.tile(home.ctrl, (*chunk.shape[:2], 1))
            ctrl[..., servos.actuators[own]] = chunk
            after = batch.rollout(chunk.shape[1], control=ctrl, record=["qpos"])["qpos"]
            path = np.concatenate([path[:, -1:], after[..., columns]], axis=1)
            share, before = np.modf(places[(first <= places) & (places < first + CHUNK)] - first)
            early, late = (path[:, before.astype(int) + n] for n in (0, 1))
            found.append(early + share[:, None] * (late - early))
        return np.concatenate(found, axis=1) + bias
