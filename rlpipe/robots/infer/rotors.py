"""The passive parameters of driven joints: damping, friction loss and armature."""

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer.motors import effective_inertia, effort_limit, find_motors, servo_gains
from rlpipe.robots.names import by_name, some, some_values

MAX_KICK = 10.0  # rad/s that one step at full torque may add
STEADY_STEPS = 3  # an arm's damping should take this many time steps to stop a joint
USUAL_SHARE = 0.02  # a rotor's inertia, as a share of the robot's about its feet


def reduce_armature(
    draft: Draft, model: mujoco.MjModel, joints: list[int], robot_inertia: float
) -> None:
    """Lower each armature that exceeds `robot_inertia`, the robot's inertia about its feet.

    With such rotors the legs have no compliance, and the robot only bounces.
    """
    hinges = [j for j in joints if geometry.is_hinge(model, j)]
    heavy = [model.joint(j) for j in hinges if model.joint(j).armature[0] > robot_inertia]
    for joint in heavy:
        own, armature = draft.spec.joint(joint.name), float(f"{USUAL_SHARE * robot_inertia:.2g}")
        own.armature, own.damping = armature, own.damping * armature / joint.armature[0]
    if heavy:
        draft.changes.append(
            f"The rotors of {some(joint.name for joint in heavy)} have more inertia than the whole "
            f"robot, so its legs would be rigid. They get {armature:g} kg m^2, and less damping in "
            "proportion (robot.armature=model keeps them)."
        )


def set_passive_forces(
    draft: Draft, model: mujoco.MjModel, data: mujoco.MjData, config: RobotConfig
) -> None:
    """Apply `robot.damping` and `robot.frictionloss` to the joints that have a motor."""
    driven = [model.joint(motor.joint).name for motor in find_motors(model, data)]
    for key in ("damping", "frictionloss"):
        if values := by_name(getattr(config, key), driven, f"robot.{key}"):
            draft.changes.append(f"The joints' own {key}: {some_values(values)} (robot.{key}).")
        for name, value in values.items():
            setattr(draft.spec.joint(name), key, [value, 0, 0] if key == "damping" else value)


def add_armature(
    draft: Draft, model: mujoco.MjModel, data: mujoco.MjData, config: RobotConfig
) -> None:
    """Apply `robot.armature`, and add armature to links too light for their servo to be stable.

    At its torque limit a servo's damping is integrated explicitly, which overshoots once the
    inertia is below kd * timestep / 2. URDF has no way to state a rotor's inertia.
    """
    if config.armature == "model":
        return
    drives = {model.joint(motor.joint).name: motor for motor in find_motors(model, data)}
    wanted = {}
    for name, (joint, actuator, ratio) in drives.items():
        dof, lever = model.jnt_dofadr[joint], abs(ratio or 1)
        _, kd = servo_gains(model, actuator)
        safe = kd * lever**2 * model.opt.timestep
        inertia = effective_inertia(model, data, dof)
        kick = lever * effort_limit(model, joint, actuator) * model.opt.timestep / inertia
        if inertia < safe / 2 and MAX_KICK < kick < np.inf:
            wanted[name] = float(f"{model.dof_armature[dof] + safe - inertia:.2g}")
    wanted |= by_name(config.armature, list(drives), "robot.armature")
    for name, armature in wanted.items():
        draft.spec.joint(name).armature = armature
    if wanted:
        draft.changes.append(f"Rotor inertia: {some_values(wanted)} (robot.armature).")


def add_grasping_armature(
    draft: Draft, model: mujoco.MjModel, data: mujoco.MjData, joints: list[str]
) -> None:
    """Add armature to an arm's joints whose servo damping is large for their links' inertia.

    MuJoCo finds contact forces before it applies the servos' damping. So it expects such an arm to
    move further than it then does, and what the arm holds rattles and creeps out of its fingers.
    """
    added = {}
    for joint, actuator, ratio in find_motors(model, data):
        _, kd = servo_gains(model, actuator)
        damping = kd * (ratio or 1) ** 2
        inertia = effective_inertia(model, data, model.jnt_dofadr[joint])
        lacking = STEADY_STEPS * model.opt.timestep * damping - inertia
        name = model.joint(joint).name
        if name in joints and lacking > 0:
            added[name] = float(f"{model.joint(joint).armature[0] + lacking:.2g}")
            draft.spec.joint(name).armature = added[name]
    if added:
        listed = some_values(added)
        draft.changes.append(
            f"Rotor inertia, so that what it holds does not rattle: {listed} (robot.armature)."
        )
