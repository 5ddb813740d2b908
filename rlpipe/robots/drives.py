"""Turning a joint's position servo into a velocity servo or a motor, as an action asks."""

from collections.abc import Mapping

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.infer.motors import is_servo, servo_gains


def set_drives(spec: mujoco.MjSpec, model: mujoco.MjModel, drives: Mapping[str, str]) -> None:
    """Convert position servos to other drives. `drives` has "velocity" or "torque" by actuator.

    Each servo's torque limit is kept, and its kd becomes a velocity servo's gain.
    """
    home = np.array(spec.key("home").ctrl)
    for name, drive in drives.items():
        index, actuator = model.actuator(name).id, spec.actuator(name)
        _, damping = servo_gains(model, index)
        if not is_servo(model, index) or (drive == "velocity" and damping <= 0):
            raise UserError(
                f"task.actions: a {drive} drive is made from a PD servo, but '{name}' is not one. "
                "Set robot.control=position, and a positive robot.kd."
            )
        actuator.gainprm[0] = damping if drive == "velocity" else 1
        actuator.biasprm[:3] = [0, 0, -damping if drive == "velocity" else 0]
        actuator.ctrllimited, actuator.ctrlrange, actuator.inheritrange = 0, [0, 0], 0
        home[index] = 0
    spec.key("home").ctrl = home
