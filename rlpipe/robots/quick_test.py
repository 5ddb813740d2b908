"""The quick test: short simulations in plain MuJoCo that check what was inferred about a robot.

Each check returns a message with the cause and the fix, or None if the robot passes.
"""

import copy
import itertools
from collections.abc import Iterator

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.description import Agent
from rlpipe.robots.infer import anatomy, limbs, linkage, motors
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot

HOLD_S, NUDGE_S, FLAIL_S = 1.5, 0.15, 1.0
OPEN_M, STRETCHED_M, TOUCH_M = 1e-3, 1e-2, 5e-3
HELD = 100  # times the robot's mass: an armature that holds the base, yet is well conditioned
DIVERGED_SPEED = 1e4  # rad/s or m/s
STABLE, CLOSED = "the time step is stable", "its loops are closed"


def try_robot(model: mujoco.MjModel, agent: Agent, servos: bool) -> dict[str, str | None]:
    """Run the quick test. Returns each check's failure message by its name, or None if it passed.

    `model` must have the keyframe `home`. Without `servos`, holding the pose is not checked.
    """
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    robot, warning_handler = Robot(model, agent), mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        rest = _simulate(_with_steady_base(robot), HOLD_S if servos else 0)
        faults = {STABLE: _diverges_under_random_actions(robot) or _diverged(model, rest)}
        if faults[STABLE]:
            return faults
        if linkage.loops(model):
            faults[CLOSED] = _open_loops(model, rest)
        if agent.feet or agent.hand:
            faults["no joint of a limb is limp"] = _limp_joints(robot)
            faults["every action moves something"] = _idle_actions(robot)
        if agent.feet:
            faults["its feet stand apart"] = _crowded_feet(robot)
            footing = _in_scenery(robot) or _bad_footing(robot)
            faults["its feet touch the ground, and nothing else"] = footing
        if servos and (agent.feet or agent.hand):
            steadied = ", with its base steadied" if agent.must_balance else ""
            faults[f"it holds its pose{steadied}"] = _sags(robot, rest)
        return faults
    finally:
        mujoco.set_mju_user_warning(warning_handler)


def _reset(model: mujoco.MjModel) -> mujoco.MjData:
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_forward(model, data)
    return data


def _simulate(model: mujoco.MjModel, seconds: float) -> mujoco.MjData:
    """Simulate from `home`. Stops at divergence, since MuJoCo's broad phase can crash on NaN."""
    data = _reset(model)
    for _ in range(round(seconds / model.opt.timestep)):
        if _diverged(model, data):
            return data
        mujoco.mj_step(model, data)
    if not _diverged(model, data):
        mujoco.mj_forward(model, data)
    return data


def _with_steady_base(robot: Robot) -> mujoco.MjModel:
    """The model, with a base that moves only vertically if the robot needs feedback to stand."""
    if not robot.info.must_balance:
        return robot.model
    model = copy.copy(robot.model)
    model.dof_armature[robot.root[1] + np.array([0, 1, 3, 4, 5])] = (
        HELD * model.body_subtreemass[robot.base]
    )
    return model


def _diverges_under_random_actions(robot: Robot) -> str | None:
    model, rng = robot.model, np.random.default_rng(0)
    data, home = _reset(model), model.key("home").ctrl[robot.actuator_ids]
    for step in range(round(FLAIL_S / model.opt.timestep)):
        if step % max(1, round(0.05 / model.opt.timestep)) == 0:
            action = rng.uniform(-1, 1, len(home))
            data.ctrl[robot.actuator_ids] = home + action * robot.info.action_scale
        mujoco.mj_step(model, data)
        if fault := _diverged(model, data):
            return fault
    return None


def _diverged(model: mujoco.MjModel, data: mujoco.MjData) -> str | None:
    if np.abs(data.qvel).max() < DIVERGED_SPEED:
        return None
    joint = model.joint(model.dof_jntid[np.abs(data.qvel).argmax()]).name
    return (
        f"The simulation diverges at '{joint}' within {data.time:.2g} s: the time step of "
        f"{1e3 * model.opt.timestep:.3g} ms is too long. Raise robot.substeps, lower robot.kp, or "
        "add robot.armature."
    )


def _open_loops(model: mujoco.MjModel, rest: mujoco.MjData) -> str | None:
    """Check that the loops are closed, in the default pose and in the loaded state `rest`."""
    solver = linkage.Linkage(model)
    for qpos, limit, advice in (
        (model.key("home").qpos, OPEN_M, "in the default pose. Change robot.default_pose"),
        (rest.qpos, STRETCHED_M, "under load. Raise robot.substeps, and lower its solref"),
    ):
        gaps = np.abs(solver.gaps(qpos))
        ids = solver.data.efc_id[: len(gaps)]
        gaps *= model.eq_type[ids] <= int(mujoco.mjtEq.mjEQ_WELD)
        if gaps.max(initial=0) > limit:
            name = model.equality(ids[gaps.argmax()]).name or f"equality {ids[gaps.argmax()]}"
            return f"The loop '{name}' is open by {1e3 * gaps.max():.0f} mm {advice}."
    return None


def _limp_joints(robot: Robot) -> str | None:
    """Check for motions of a foot or the hand that no motor, loop or spring resists."""
    model, info, data = robot.model, robot.info, _reset(robot.model)
    ends = [model.body(name).id for name in [foot.body for foot in info.feet] or [str(info.hand)]]
    chains = {joint for end in ends for joint in geometry.chain(model, end)}
    wheels = [geometry.chain(model, e)[-1] for e in ends if limbs.wheel_radius(model, data, e)]
    dofs = geometry.dofs(model, [j for j in linkage.tied_to(model, chains) if j not in wheels])
    held = (model.jnt_stiffness[model.dof_jntid] > 0) | _sprung_by_tendons(model)
    rows = [motors.moments(model, data), linkage.Linkage(model).jacobian(data.qpos), np.diag(held)]
    resisted = np.vstack(rows)[:, dofs]
    if not len(dofs):
        return None
    _, strengths, motions = np.linalg.svd(resisted)
    free = motions[(strengths > 1e-4).sum() :]
    on_chain = np.isin(model.dof_jntid[dofs], list(chains))
    loose = model.dof_jntid[dofs][on_chain & (np.linalg.norm(free, axis=0) > 0.05)]
    if not len(loose):
        return None
    return (
        f"These joints are limp: {some(dict.fromkeys(model.joint(j).name for j in loose))}. No "
        "motor, spring or loop holds them. Give them one in the file, or list them in robot.joints."
    )


def _sprung_by_tendons(model: mujoco.MjModel) -> np.ndarray:
    pulls = geometry.tendon_jacobian(model, model.key("home").qpos)
    return pulls[model.tendon_stiffness > 0].any(axis=0)


def _idle_actions(robot: Robot) -> str | None:
    """Check that each action moves its actuator by a tenth of its scale, without any load."""
    model, info = copy.copy(robot.model), robot.info
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    model.opt.gravity[:] = 0
    if info.feet:
        model.dof_armature[robot.root[1] :][:6] = HELD * model.body_subtreemass[robot.base]
    start, data, idle = _simulate(model, NUDGE_S), mujoco.MjData(model), []

    def moves(actuator: int, change: float) -> Iterator[float]:
        for sign in (1, -1):
            mujoco.mj_copyData(data, model, start)
            data.ctrl[actuator] += sign * change
            mujoco.mj_step(model, data, round(NUDGE_S / model.opt.timestep))
            yield abs(data.actuator_length[actuator] - start.actuator_length[actuator])

    for name, actuator, scale in zip(
        info.actuators, robot.actuator_ids, info.action_scale, strict=True
    ):
        least = 0.1 * scale if motors.is_servo(model, actuator) else 1e-4
        if not any(move > least for move in moves(actuator, scale)):
            idle.append(name)
    if not idle:
        return None
    return (
        f"These actions move next to nothing: {some(idle)}. They work against a loop, a limit or "
        "friction. Leave them out of robot.joints, or raise robot.kp or robot.effort_limit."
    )


def _crowded_feet(robot: Robot) -> str | None:
    """Check that the feet neither lie in one plane with the base, nor share a place."""
    model, data = robot.model, _reset(robot.model)
    feet = [model.body(foot.body).id for foot in robot.info.feet]
    places = [anatomy.sole_outline(model, data, foot)[:, :2].mean(axis=0) for foot in feet]
    sides = geometry.to_local(data, robot.base, data.xpos[feet])[:, 1]
    if np.ptp(sides) < 0.02 * robot.info.height:
        return (
            "All its feet lie in one plane with the base, so it would tip over sideways. "
            "A planar model needs a task of its own, with task.body=plain."
        )
    for (one, here), (other, there) in itertools.combinations(zip(feet, places, strict=True), 2):
        if not robot.info.must_balance and np.linalg.norm(here - there) < 0.15 * robot.info.height:
            return (
                f"'{model.body(one).name}' and '{model.body(other).name}' stand in one place. If "
                "they meet in a loop, which URDF cannot state, convert the file to MJCF and add "
                "a <connect>. Otherwise set robot.feet."
            )
    return None


def _in_scenery(robot: Robot) -> str | None:
    """Check that the robot does not start inside fixed geoms."""
    model, data = robot.model, _reset(robot.model)
    deep = data.contact.geom[data.contact.dist < -TOUCH_M]
    own = (model.body_rootid[model.geom_bodyid[deep]] == model.body_rootid[robot.base]).any(axis=1)
    fixed = [
        model.geom(geom).name
        for geom in np.unique(deep[own])
        if model.body_weldid[model.geom_bodyid[geom]] == 0
        and model.geom_type[geom] != int(geometry.Geom.mjGEOM_PLANE)
    ]
    if not fixed:
        return None
    return (
        f"Where episodes start, on the floor at the origin, the robot is inside {some(fixed)}. "
        "Move or remove that in the file. For uneven ground, use terrain=rough."
    )


def _bad_footing(robot: Robot) -> str | None:
    """Check that all feet are on the ground in the default pose, and nothing else is in it."""
    model, data = robot.model, _reset(robot.model)
    soles = {foot.body: [model.geom(name).id for name in foot.geoms] for foot in robot.info.feet}
    ground = geometry.bottom(model, data, robot.sole_geoms)
    slack = max(TOUCH_M, 0.05 * robot.info.height)
    if raised := [
        f for f, geoms in soles.items() if geometry.bottom(model, data, geoms) > ground + slack
    ]:
        return (
            f"In the default pose, these feet are off the ground: {some(raised)}. Set "
            "robot.default_pose or robot.feet."
        )
    feet = [model.body(name).id for name in soles]
    # The other chain of a linkage may end in the same toe.
    toes = [set(geometry.chain(model, foot)[-1:]) for foot in feet]
    beside = {
        j for loop in linkage.loops(model).values() if any(loop & toe for toe in toes) for j in loop
    }
    spared = model.body_weldid[[*feet, *model.jnt_bodyid[list(beside)]]]
    sunk = [
        model.body(body).name
        for body in geometry.subtree(model, robot.base)
        if model.body_weldid[body] not in spared
        and (geoms := np.flatnonzero(model.geom_bodyid == body).tolist())
        and geometry.bottom(model, data, geoms) < ground - TOUCH_M
    ]
    if not sunk:
        return None
    return (
        f"In the default pose, {some(sunk)} would be in the ground. Set robot.feet, "
        "robot.default_pose or robot.up."
    )


def _sags(robot: Robot, rest: mujoco.MjData) -> str | None:
    """Check that the servos hold the default pose. `rest` is the state after `HOLD_S`."""
    home = _reset(robot.model)
    advice = "Raise robot.kp or robot.effort_limit, or set robot.default_pose."
    if not robot.info.feet:
        strayed = np.abs(rest.qpos - home.qpos)[robot.qpos_ids]
        if strayed.max() <= 0.5:
            return None
        name = robot.joints[strayed.argmax()]
        return f"At rest, '{name}' strays by {strayed.max():.2g}. {advice}"
    height = home.xpos[robot.base, 2] - geometry.bottom(robot.model, home, robot.sole_geoms)
    sunk = home.xpos[robot.base, 2] - rest.xpos[robot.base, 2]
    tilt = np.arccos(np.clip(home.xmat[robot.base, 2::3] @ rest.xmat[robot.base, 2::3], -1, 1))
    if sunk < 0.35 * height and tilt < 0.5:
        return None
    return (
        f"At rest it does not stand: within {HOLD_S} s it sinks by {sunk:.2f} of {height:.2f} m, "
        f"and tilts by {np.degrees(tilt):.0f} degrees. {advice}"
    )
