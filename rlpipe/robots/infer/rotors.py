"""Rotor inertias: enough to keep servos stable, and not so much that legs cannot give."""

import mujoco
import numpy as np

from rlpipe.config.schema import RobotConfig
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import effort_limit, find_motors, swinging_inertia
from rlpipe.robots.names import by_name, some

MAX_KICK = 10.0  # rad/s that one step at full torque may add
STEADY_STEPS = 3  # an arm's damping should take this many time steps to stop a joint
USUAL_SHARE = 0.02  # a rotor's inertia, as a share of the robot's about its feet


def lighten(
    spec: mujoco.MjSpec, model: mujoco.MjModel, joints: list[int], body: float, changes: list[str]
) -> None:
    """`body` is the robot's inertia about its feet. On rotors that outweigh it, it only bounces."""
    hinges = [j for j in joints if model.jnt_type[j] == int(geometry.Joint.mjJNT_HINGE)]
    heavy = [model.joint(j) for j in hinges if model.joint(j).armature[0] > body]
    for joint in heavy:
        own, armature = spec.joint(joint.name), float(f"{USUAL_SHARE * body:.2g}")
        own.armature, own.damping = armature, own.damping * armature / joint.armature[0]
    if heavy:
        changes.append(
            f"The rotors of {some(joint.name for joint in heavy)} have more inertia than the whole "
            f"robot, so its legs could not give. They get {armature:g} kg m^2, and less damping in "
            "proportion (robot.armature=model keeps them)."
        )


def add_armature(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    config: RobotConfig,
    changes: list[str],
) -> None:
    """Rotor inertia for links so light that their servo would shake them apart.

    At its torque limit a servo's damping is integrated explicitly, which overshoots once the
    inertia is below kd * timestep / 2. URDF has no way to state a rotor's inertia.
    """
    drives = {model.joint(motor.joint).name: motor for motor in find_motors(model, data)}
    wanted = {}
    for name, (joint, actuator, ratio) in drives.items() if config.armature != "model" else ():
        dof, lever = model.jnt_dofadr[joint], abs(ratio or 1)
        safe = -model.actuator_biasprm[actuator, 2] * lever**2 * model.opt.timestep
        inertia = swinging_inertia(model, data, dof)
        kick = lever * effort_limit(model, joint, actuator) * model.opt.timestep / inertia
        if inertia < safe / 2 and MAX_KICK < kick < np.inf:
            wanted[name] = float(f"{model.dof_armature[dof] + safe - inertia:.2g}")
    wanted |= by_name(config.armature, list(drives), "robot.armature")
    for name, armature in wanted.items():
        spec.joint(name).armature = armature
    if wanted:
        listed = some(f"{name} {armature:g}" for name, armature in wanted.items())
        changes.append(f"Rotor inertia: {listed} (robot.armature).")


def steady(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    joints: list[str],
    changes: list[str],
) -> None:
    """Rotor inertia for an arm that handles things, whose damping would outweigh its links.

    MuJoCo finds contact forces before it applies the servos' damping. So it expects such an arm to
    move further than it then does, and what the arm holds rattles and creeps out of its fingers.
    """
    added = {}
    for joint, actuator, ratio in find_motors(model, data):
        damping = -model.actuator_biasprm[actuator, 2] * (ratio or 1) ** 2
        inertia = swinging_inertia(model, data, model.jnt_dofadr[joint])
        lacking, name = (
            STEADY_STEPS * model.opt.timestep * damping - inertia,
            model.joint(joint).name,
        )
        if name in joints and lacking > 0:
            added[name] = spec.joint(name).armature = float(
                f"{model.joint(joint).armature[0] + lacking:.2g}"
            )
    if added:
        listed = some(f"{name} {armature:g}" for name, armature in added.items())
        changes.append(
            f"Rotor inertia, so that what it holds does not rattle: {listed} (robot.armature)."
        )
