"""Position servos on every driven joint, with gains derived from the model."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.schema import RobotConfig
from rlpipe.errors import UserError
from rlpipe.scene import geometry
from rlpipe.scene.names import by_name, some

BANDWIDTH = 20.0  # rad/s, of a servo that moves only its own link
MAX_KICK = 10.0  # rad/s that one step at full torque may add


class Gains(NamedTuple):
    kp: float
    kd: float
    effort: float  # N m or N; infinite where the model sets no limit


def joint_actuators(model: mujoco.MjModel) -> dict[int, int]:
    """For each hinge or slide that an actuator drives directly, the first such actuator."""
    found: dict[int, int] = {}
    for actuator in np.flatnonzero(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)):
        joint = int(model.actuator_trnid[actuator, 0])
        if geometry.is_scalar(model, joint):
            found.setdefault(joint, int(actuator))
    return dict(sorted(found.items()))


def is_servo(model: mujoco.MjModel, actuator: int) -> bool:
    gain, bias = model.actuator_gainprm[actuator, 0], model.actuator_biasprm[actuator, 1]
    affine = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    plain = model.actuator_gear[actuator, 0] == 1 and not model.actuator_actnum[actuator]
    return bool(affine and plain and gain > 0 and np.isclose(gain, -bias))


def effort_limit(model: mujoco.MjModel, joint: int, actuator: int | None) -> float:
    limits = [np.inf]
    if model.jnt_actfrclimited[joint]:
        limits.append(np.abs(model.jnt_actfrcrange[joint]).max())
    if actuator is not None:
        gear = abs(model.actuator_gear[actuator, 0])
        if model.actuator_forcelimited[actuator]:
            limits.append(gear * np.abs(model.actuator_forcerange[actuator]).max())
        if model.actuator_ctrllimited[actuator] and not model.actuator_biastype[actuator]:
            gain = abs(model.actuator_gainprm[actuator, 0])
            limits.append(gear * gain * np.abs(model.actuator_ctrlrange[actuator]).max())
    return float(min(limits))


def install_servos(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    base: int,
    height: float | None,
    config: RobotConfig,
    changes: list[str],
) -> None:
    """`height` is the standing height of a legged robot, and None for any other."""
    bodies = geometry.subtree(model, base)
    existing = {j: a for j, a in joint_actuators(model).items() if model.jnt_bodyid[j] in bodies}
    joints = list(existing) or _independent_joints(model, bodies)
    if not joints:
        raise UserError(f"No hinge or slide joint lies under the body '{model.body(base).name}'.")
    names = [model.joint(joint).name for joint in joints]
    given_kp = by_name(config.kp, names, "robot.kp")
    given_kd = by_name(config.kd, names, "robot.kd")
    # Stock servos of legged robots are tuned to hold a pose, and too stiff to learn a gait with.
    keep = config.kp == "model" or height is None
    made, undamped = {}, []
    for joint, name in zip(joints, names, strict=True):
        actuator = existing.get(joint)
        servo = actuator is not None and is_servo(model, actuator)
        if servo and keep and name not in given_kp and name not in given_kd:
            continue
        own_kp = model.actuator_gainprm[actuator, 0] if servo and keep else None
        gains = _derive(model, data, joint, actuator, base, height, given_kp.get(name, own_kp))
        made[name] = gains._replace(kd=given_kd.get(name, gains.kd))
        if servo and model.dof_damping[model.jnt_dofadr[joint]] > made[name].kd:
            # Such models let the joint's damping stand in for the servo's.
            spec.joint(name).damping = np.zeros_like(spec.joint(name).damping)
            undamped.append(name)
        _replace(spec, model, joint, actuator, made[name])
    if made:
        kps, kds, _ = zip(*made.values(), strict=True)
        changes.append(
            f"Put PD servos on {len(made)} joints, within their torque limits: kp {min(kps):.3g} "
            f"to {max(kps):.3g}, kd {min(kds):.3g} to {max(kds):.3g} (robot.kp, robot.kd)."
        )
    if undamped:
        changes.append(f"The servos' kd replaces the damping of {len(undamped)} joints.")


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
    drives = {model.joint(joint).name: (joint, a) for joint, a in joint_actuators(model).items()}
    wanted = {}
    for name, (joint, actuator) in drives.items() if config.armature != "model" else ():
        dof = model.jnt_dofadr[joint]
        safe = -model.actuator_biasprm[actuator, 2] * model.opt.timestep
        inertia = _swinging_inertia(model, data, dof)
        kick = effort_limit(model, joint, actuator) * model.opt.timestep / inertia
        if inertia < safe / 2 and MAX_KICK < kick < np.inf:
            wanted[name] = float(f"{model.dof_armature[dof] + safe - inertia:.2g}")
    wanted |= by_name(config.armature, list(drives), "robot.armature")
    for name, armature in wanted.items():
        spec.joint(name).armature = armature
    if wanted:
        listed = some(f"{name} {armature:g}" for name, armature in wanted.items())
        changes.append(f"Rotor inertia: {listed} (robot.armature).")


def _swinging_inertia(model: mujoco.MjModel, data: mujoco.MjData, dof: int) -> float:
    """What a torque on the joint meets while the other joints are free."""
    response = np.zeros((1, model.nv))
    mujoco.mj_solveM(model, data, response, np.eye(model.nv)[dof][None])
    return 1 / response[0, dof]


def _independent_joints(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    mimics = model.eq_obj1id[model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)]
    return [
        joint
        for joint in range(model.njnt)
        if model.jnt_bodyid[joint] in bodies
        and geometry.is_scalar(model, joint)
        and joint not in mimics
    ]


def _derive(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    joint: int,
    actuator: int | None,
    base: int,
    height: float | None,
    kp: float | None,
) -> Gains:
    dof, effort = model.jnt_dofadr[joint], effort_limit(model, joint, actuator)
    unit, response = np.eye(model.nv)[dof], np.zeros(model.nv)
    if height is None:
        mujoco.mj_mulM(model, data, response, unit)
        inertia = response[dof]  # with the other joints held, as an arm's are
        # Stiff enough to sag by under 0.03 rad; at full torque no sooner than 0.1 rad off.
        mujoco.mj_rne(model, data, 0, response)
        slides = model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        wanted = max(inertia * BANDWIDTH**2, abs(response[dof]) / 0.03, 200 if slides else 20)
        kp = kp or min(wanted, effort / (0.01 if slides else 0.1))
        damping_ratio = 1.0
    else:
        inertia = _swinging_inertia(model, data, dof)
        # The weight's moment at standing height per radian; at full torque 0.6 rad off.
        toppling = model.body_subtreemass[base] * 9.81 * height
        kp = kp or min(max(toppling, inertia * BANDWIDTH**2), effort / 0.6)
        damping_ratio = 0.5
    kd = max(2 * damping_ratio * np.sqrt(kp * inertia), 0.015 * kp)
    return Gains(float(f"{kp:.3g}"), float(f"{kd:.3g}"), effort)


def _replace(
    spec: mujoco.MjSpec, model: mujoco.MjModel, joint: int, actuator: int | None, gains: Gains
) -> None:
    target = model.joint(joint).name
    for old in list(spec.actuators):
        if old.trntype == mujoco.mjtTrn.mjTRN_JOINT and old.target == target:
            spec.delete(old)
    named = actuator is not None and not model.actuator(actuator).name.startswith("actuator_")
    name = model.actuator(actuator).name if named else target
    servo = spec.add_actuator(name=name, target=target, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=gains.kp, kv=gains.kd)
    servo.gear = [1, 0, 0, 0, 0, 0]  # the file's defaults apply to new actuators too
    servo.inheritrange = 0
    limited = bool(model.jnt_limited[joint])
    servo.ctrllimited = int(limited)
    servo.ctrlrange = model.jnt_range[joint] if limited else [0, 0]
    bounded = bool(np.isfinite(gains.effort))
    servo.forcelimited = int(bounded)
    servo.forcerange = [-gains.effort, gains.effort] if bounded else [0, 0]
