"""The PD law by which a real motor reproduces a servo and its joint's spring and damping."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.robots.infer.motors import DIRECT, is_servo, servo_gains
from rlpipe.robots.robot import Robot


class JointLaw(NamedTuple):
    """A PD law for each actuator: torque = kp * (share * ctrl + shift - position) - kd * speed."""

    kp: np.ndarray  # N m/rad
    kd: np.ndarray  # N m s/rad
    share: np.ndarray  # less than one where a spring pulls against the servo
    shift: np.ndarray  # rad

    def target(self, ctrl: np.ndarray) -> np.ndarray:
        """The position targets in rad, for `ctrl` of shape (..., actuators)."""
        return self.share * ctrl + self.shift


def passive_damping(robot: Robot) -> np.ndarray:
    """The damping in N m s/rad that the model adds to each position servo's kd, or else zero.

    What `robot.damping` states does not count, since the real joint has that by itself.
    """
    model, damping = robot.model, np.zeros(robot.model.nu)
    for actuator, (joint, _) in enumerate(model.actuator_trnid):
        if model.actuator_trntype[actuator] in DIRECT and is_servo(model, actuator):
            is_real = model.joint(joint).name in robot.info.damped
            own = 0 if is_real else model.dof_damping[model.jnt_dofadr[joint]]
            damping[actuator] = own + model.actuator_damping[actuator]
    return damping


def joint_law(robot: Robot) -> JointLaw:
    """The PD law of a robot whose model's actuators are all position servos on joints."""
    model, joints = robot.model, robot.model.actuator_trnid[:, 0]
    offset, (kp, kd) = model.actuator_biasprm[:, 0], servo_gains(model, slice(None))
    spring, rest = model.jnt_stiffness[joints], model.qpos_spring[model.jnt_qposadr[joints]]
    total = kp + spring
    return JointLaw(
        total, kd + passive_damping(robot), kp / total, (offset + spring * rest) / total
    )


def unlike_law(robot: Robot) -> list[str]:
    """The joints on which MuJoCo's torque is not that of `joint_law`, limits and friction aside."""
    law, joints, model = joint_law(robot), robot.model.actuator_trnid[:, 0], copy.copy(robot.model)
    for name in robot.info.damped:
        model.joint(name).damping = 0
    model.actuator_ctrllimited[:] = model.actuator_forcelimited[:] = 0
    model.jnt_actfrclimited[:] = 0
    model.opt.density = model.opt.viscosity = 0  # the real robot is in the air too
    positions, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.qpos[positions] += rng.uniform(-0.3, 0.3, model.nu)
    data.qvel[dofs], data.ctrl = rng.uniform(-3, 3, model.nu), rng.uniform(-1, 1, model.nu)
    mujoco.mj_forward(model, data)
    expected = law.kp * (law.target(data.ctrl) - data.qpos[positions]) - law.kd * data.qvel[dofs]
    differs = np.abs((data.qfrc_actuator + data.qfrc_passive)[dofs] - expected) > 1e-4 * law.kp
    return [model.joint(joint).name for joint in np.unique(joints[differs])]
