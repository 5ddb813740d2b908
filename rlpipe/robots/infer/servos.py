"""Installing a PD servo on every driven joint, with gains derived from the model."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.draft import Draft
from rlpipe.robots.infer import linkage
from rlpipe.robots.infer.motors import (
    DIRECT,
    Motor,
    effective_inertia,
    effort_limit,
    find_motors,
    force_range,
    is_servo,
)
from rlpipe.robots.names import by_name, matching, some

BANDWIDTH = 20.0  # rad/s, of a servo that moves only its own link
TRUNK_SHARE = 0.25  # of the robot's mass; a joint outside the legs that bears more is a waist


class Gains(NamedTuple):
    """One servo's stiffness, damping and effort limit, at its joint."""

    kp: float
    kd: float
    effort: float  # N m or N; infinite where the model sets no limit


def install_servos(
    draft: Draft,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    base: int,
    config: RobotConfig,
    limbs: list[int] | None = None,
    height: float | None = None,
    biped: bool = False,
    wheels: dict[int, float] | None = None,
) -> None:
    """Replace the actuators under `base` by PD servos, and those of wheels by velocity servos.

    `limbs` are the joints that the task needs, or None for all. `height` is a legged robot's
    standing height or its legs' reach in m, and None for any other robot. `wheels` has radii by
    joint.
    """
    spec, changes, wheels = draft.spec, draft.changes, wheels or {}
    drives = planned_motors(model, data, base, limbs, config)
    names = [model.joint(drive.joint).name for drive in drives]
    kps, kds, efforts, dampings = (
        by_name(getattr(config, key), names, f"robot.{key}")
        for key in ("kp", "kd", "effort_limit", "damping")
    )
    # Stock servos of legged robots are tuned to hold a pose, and too stiff to learn a gait with.
    keep = config.kp == "model" or height is None
    made, undamped, unlimited, absorbed = {}, [], [], list[str]()
    for drive, name in zip(drives, names, strict=True):
        joint, actuator, lever = drive.joint, drive.actuator, abs(drive.ratio or 1)
        servo = actuator >= 0 and is_servo(model, actuator) and joint not in wheels
        if servo and keep and name not in kps | kds | efforts:
            continue
        effort = efforts.get(name, lever * effort_limit(model, joint, actuator))
        if height and effort == np.inf:  # the weight's moment at standing height
            weight = model.body_subtreemass[base] * 9.81
            hinge = geometry.is_hinge(model, joint)
            effort = float(f"{weight * (wheels.get(joint, height) if hinge else 2):.2g}")
            unlimited.append(name)
        own_kp = model.actuator_gainprm[actuator, 0] * lever**2 if servo and keep else None
        if joint in wheels:  # the robot takes up a new speed within 30 ms
            share = model.body_subtreemass[base] / len(wheels) * wheels[joint] ** 2
            gains = Gains(0, float(f"{share / 0.03:.3g}"), effort)
        else:
            kp = kps.get(name, own_kp)
            max_kp = effort / (config.biped_full_torque_at if biped else config.full_torque_at)
            if _is_held_waist(model, joint, base, limbs):
                max_kp = np.inf  # under a soft waist, the pelvis would swing against the trunk
            gains = _derive_gains(
                model, data, joint, effort, base, height, max_kp, kp, biped, config
            )
        kd, passive = kds.get(name, gains.kd), model.dof_damping[model.jnt_dofadr[joint]]
        passive = 0 if name in dampings else passive  # `set_passive_forces` replaces it
        if servo and passive > kd:  # such models let the joint's damping stand in for the servo's
            undamped.append(name)
        elif passive and height and gains.kp and drive.ratio is None and config.damping != "model":
            # A real motor takes only kd, so kd must hold all the damping of the simulation.
            kd = kds.get(name, float(f"{kd + passive:.3g}"))
            (undamped if name in kds else absorbed).append(name)
        made[name] = gains._replace(kd=kd)
        if name in undamped + absorbed:
            spec.joint(name).damping = np.zeros_like(spec.joint(name).damping)
        if name in efforts:
            spec.joint(name).actfrclimited = 0
        add_servo = _add_joint_servo if drive.ratio is None else _add_tendon_servo
        add_servo(spec, model, drive, made[name])
    _record_changes(model, made, unlimited, changes)
    if undamped:
        changes.append(f"The servos' kd replaces the damping of {len(undamped)} joints.")
    if absorbed:
        changes.append(
            f"The servos' kd includes the damping of {len(absorbed)} joints (robot.damping)."
        )


def planned_motors(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    base: int,
    limbs: list[int] | None,
    config: RobotConfig,
) -> list[Motor]:
    """The file's motors, and those that are to be added, whose actuator is -1."""
    own = {model.joint(joint).name: joint for joint in geometry.scalar_joints(model, base)}
    if not own:
        raise UserError(f"No hinge or slide joint lies under the body '{model.body(base).name}'.")
    patterns = config.joints if config.joints and not config.agents else []
    asked = [own[name] for name in matching(patterns, list(own), "robot.joints")]
    found = [motor for motor in find_motors(model, data) if motor.joint in own.values()]
    if not found:
        asked += _joints_to_motorise(model, list(own.values()), bool(asked))
    added = [Motor(j, -1) for j in set(asked) - {motor.joint for motor in found}]
    # A gripper's tendon is no part of a limb, and a muscle has no position to go to.
    kept = [
        motor
        for motor in found
        if motor.ratio is None
        or (
            (limbs is None or motor.joint in [*limbs, *asked])
            and not model.actuator_gaintype[motor.actuator]
        )
    ]
    return sorted(kept + added, key=lambda motor: motor[:2])


def _record_changes(
    model: mujoco.MjModel, made: dict[str, Gains], unlimited: list[str], changes: list[str]
) -> None:
    wheels = [name for name, gains in made.items() if not gains.kp]
    if servos := [gains for gains in made.values() if gains.kp]:
        kps, kds, efforts = zip(*servos, strict=True)
        within = ", within their torque limits" if max(efforts) < np.inf and not unlimited else ""
        changes.append(
            f"Put PD servos on {len(servos)} joints{within}: kp {min(kps):.3g} "
            f"to {max(kps):.3g}, kd {min(kds):.3g} to {max(kds):.3g} (robot.kp, robot.kd)."
        )
    if wheels:
        changes.append(
            f"The wheels {some(wheels)} are driven by speed, with a gain of "
            f"{made[wheels[0]].kd:.3g} (robot.kd). Their angles are not observed."
        )
    if unlimited:
        free = [n for n in unlimited if n not in wheels and not model.joint(n).limited[0]]
        turn = (
            f"{len(free)} have no range either, so their motion is unlimited (robot.joint_range). "
        )
        turn = turn if free else ""
        changes.append(
            f"{len(unlimited)} joints state no torque limit: {some(unlimited)}. {turn}"
            f"They get up to {max(made[name].effort for name in unlimited):g} N m, from the "
            "robot's weight (robot.effort_limit)."
        )


def _joints_to_motorise(model: mujoco.MjModel, joints: list[int], named: bool) -> list[int]:
    """The joints that get a motor in a file that has none: all but mimics, springs and loops."""
    mimics = model.eq_obj1id[model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)]
    looped = set().union(*linkage.loops(model).values()) & set(joints)
    if looped and not named:
        names = ", ".join(model.joint(joint).name for joint in sorted(looped))
        raise UserError(
            "This file has closed loops but no actuators, so it does not tell motors from passive "
            f"joints. List all the motors' joints in robot.joints=[...]. The loops have: {names}."
        )
    sprung = [joint for joint in joints if model.jnt_stiffness[joint] > 0]
    passive = {*mimics, *looped, *(sprung if len(sprung) < len(joints) else [])}
    return [joint for joint in joints if joint not in passive]


def _is_held_waist(model: mujoco.MjModel, joint: int, base: int, limbs: list[int] | None) -> bool:
    share = model.body_subtreemass[model.jnt_bodyid[joint]] / model.body_subtreemass[base]
    return limbs is not None and joint not in limbs and share > TRUNK_SHARE


def _derive_gains(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    joint: int,
    effort: float,
    base: int,
    height: float | None,
    max_kp: float,
    kp: float | None,
    biped: bool,
    config: RobotConfig,
) -> Gains:
    """Derive a joint's gains from its inertia and load. `max_kp` bounds a legged robot's kp."""
    dof = model.jnt_dofadr[joint]
    if height is None:
        inertia = geometry.mass_matrix(model, data)[dof, dof]  # with the other joints held
        load = np.zeros(model.nv)
        # Stiff enough to sag by under 0.03 rad, but saturating only at an error of 0.1 rad.
        mujoco.mj_rne(model, data, 0, load)
        slides = model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        wanted = max(inertia * BANDWIDTH**2, abs(load[dof]) / 0.03, 200 if slides else 20)
        kp = kp or min(wanted, effort / (0.01 if slides else 0.1))
        damping_ratio, least_s = 1.0, 0.015
    else:
        inertia = effective_inertia(model, data, dof)
        # Gravity's toppling moment per radian, at standing height.
        toppling = model.body_subtreemass[base] * 9.81 * height
        kp = kp or min(max(toppling, inertia * BANDWIDTH**2), max_kp)
        # Without rotor inertia, a light leg chatters on the ground, and so its foot slips.
        damping_ratio, least_s = 0.5, config.leg_damping_s * (1 if model.dof_armature[dof] else 2)
        least_s = max(least_s, config.biped_damping_s) if biped else least_s
    kd = max(2 * damping_ratio * np.sqrt(kp * inertia), least_s * kp)
    return Gains(float(f"{kp:.3g}"), float(f"{kd:.3g}"), effort)


def _add_tendon_servo(
    spec: mujoco.MjSpec, model: mujoco.MjModel, motor: Motor, gains: Gains
) -> None:
    """Make an actuator a servo of its transmission's length. `gains` are given at the joint."""
    servo, lever = spec.actuator(model.actuator(motor.actuator).name), abs(motor.ratio or 1)
    low, high = force_range(model, motor.actuator)
    servo.set_to_position(kp=gains.kp / lever**2, kv=gains.kd / lever**2)
    servo.dyntype, servo.actdim = mujoco.mjtDyn.mjDYN_NONE, 0
    servo.actlimited = servo.ctrllimited = servo.inheritrange = 0
    servo.actrange = servo.ctrlrange = [0, 0]
    servo.forcelimited = int(gains.effort < np.inf)
    # A cable only pulls.
    servo.forcerange = np.sign([low, high]) * (gains.effort / lever if servo.forcelimited else 0)


def _add_joint_servo(
    spec: mujoco.MjSpec, model: mujoco.MjModel, motor: Motor, gains: Gains
) -> None:
    """Replace all actuators on a joint by one servo. With kp = 0, it is a velocity servo."""
    joint, target = motor.joint, model.joint(motor.joint).name
    for old in list(spec.actuators):
        if int(old.trntype) in DIRECT and old.target == target:
            spec.delete(old)
    name = model.actuator(motor.actuator).name if motor.actuator >= 0 else target
    name = target if name.startswith("actuator_") else name
    servo = spec.add_actuator(name=name, target=target, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=gains.kp, kv=gains.kd)
    if not gains.kp:
        servo.gainprm[0], spec.joint(target).limited = gains.kd, 0
    servo.gear = [1, 0, 0, 0, 0, 0]  # the file's defaults apply to new actuators too
    servo.inheritrange = 0
    limited = bool(model.jnt_limited[joint] and gains.kp)
    servo.ctrllimited = int(limited)
    servo.ctrlrange = model.jnt_range[joint] if limited else [0, 0]
    bounded = bool(np.isfinite(gains.effort))
    servo.forcelimited = int(bounded)
    servo.forcerange = [-gains.effort, gains.effort] if bounded else [0, 0]
