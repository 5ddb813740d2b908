"""Turning a joint's position servo into a velocity servo or a motor, as an action asks."""

from collections.abc import Mapping

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.infer.motors import is_servo


def set_drives(spec: mujoco.MjSpec, model: mujoco.MjModel, drives: Mapping[str, str]) -> None:
    """`drives` gives "velocity" or "torque" by actuator. The servo's kd and torque limit stay."""
    home = np.array(spec.key("home").ctrl)
    for name, drive in drives.items():
        index, actuator = model.actuator(name).id, spec.actuator(name)
        damping = -model.actuator_biasprm[index, 2]
        if not is_servo(model, index) or (drive == "velocity" and damping <= 0):
            raise UserError(
                f"task.actions: a {drive} drive is made from a PD servo, and '{name}' is none. Set "
                "robot.control=position, and a positive robot.kd."
            )
        actuator.gainprm[0] = damping if drive == "velocity" else 1
        actuator.biasprm[:3] = [0, 0, -damping if drive == "velocity" else 0]
        actuator.ctrllimited, actuator.ctrlrange, actuator.inheritrange = 0, [0, 0], 0
        home[index] = 0
    spec.key("home").ctrl = home
