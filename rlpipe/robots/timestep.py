"""Choosing a time step that is short enough for the model's springs and closed loops."""

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import Agent
from rlpipe.robots.draft import Draft
from rlpipe.robots.load.source import compile_spec
from rlpipe.robots.names import some, some_values
from rlpipe.robots.quick_test import CLOSED, STABLE, try_robot

SAFETY = 0.85
SPRING_DAMPING = 0.25  # for a spring that would ring: its least damping / (time step * stiffness)
SUBSTEPS = (2, 4, 5, 8, 10, 16, 20, 25, 32, 40, 50, 80, 100, 125, 200)  # these give round steps


def fit_to_springs(
    draft: Draft, model: mujoco.MjModel, data: mujoco.MjData, control_dt: float
) -> None:
    """Shorten the time step h until the model's springs are stable.

    MuJoCo integrates springs explicitly, and that is stable only while 4 M + 2 h D > h^2 K.
    """
    pulls = geometry.tendon_jacobian(model, data.qpos)
    stiffness = np.diag(model.jnt_stiffness[model.dof_jntid])
    stiffness += pulls.T @ (model.tendon_stiffness[:, None] * pulls)
    if not stiffness.any():
        return
    mass = geometry.mass_matrix(model, data)

    def margin(substeps: int) -> np.ndarray:
        step = control_dt / substeps / SAFETY
        return 4 * mass + 2 * step * np.diag(model.dof_damping) - step**2 * stiffness

    least = round(control_dt / model.opt.timestep)
    counts = [least, *(count for count in SUBSTEPS if count > least)]
    enough = next((n for n in counts if np.linalg.eigvalsh(margin(n))[0] > 0), None)
    if enough == least:
        return
    speeds = np.diag(stiffness) / np.diag(mass)
    names = some(
        dict.fromkeys(model.joint(j).name for j in model.dof_jntid[speeds > speeds.max() / 2])
    )
    if enough is None:
        raise UserError(
            f"The springs of {names} need a time step under {1e3 * control_dt / counts[-1]:g} ms. "
            "Give those joints armature or damping in the file, or make them rigid."
        )
    draft.spec.option.timestep = control_dt / enough
    draft.changes.append(
        f"timestep: {model.opt.timestep:g} -> {control_dt / enough:g}, since the stiff springs of "
        f"{names} would diverge. That is {enough} steps in place of robot.substeps={least}."
    )


def damp_springs(draft: Draft, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Damp the springs whose oscillation advances by over a radian in one time step.

    Such a spring is stable by itself, but under a foot it rings ten times as much as with a short
    step. An implicit spring would have a damping of the time step times its stiffness.
    """
    spec = draft.spec
    step, dofs, damped = spec.option.timestep, np.eye(model.nv), {}
    pulls = geometry.tendon_jacobian(model, data.qpos)
    springs = [
        *((joint, dofs[model.dof_jntid == joint.id]) for joint in spec.joints),
        *((tendon, pulls[[tendon.id]]) for tendon in spec.tendons),
    ]
    for spring, rows in springs:
        stiffness, mobility = spring.stiffness[0], geometry.inverse_inertia(model, data, rows).max()
        least = float(f"{SPRING_DAMPING * step * stiffness:.2g}")
        if step**2 * stiffness * mobility > 1 and spring.damping[0] < least:
            damped[spring.name or f"tendon {spring.id}"] = spring.damping[0] = least
    if damped:
        draft.changes.append(
            f"Damping, for springs that would ring at this time step: {some_values(damped)}. With "
            "more robot.substeps they need none."
        )


def keep_loops_stiff(spec: mujoco.MjSpec, own_step: float, changes: list[str]) -> None:
    """Raise the equalities' impedance, to keep them as stiff as at the file's `own_step`.

    MuJoCo limits a constraint's time constant to two time steps, so a longer step softens it.
    """
    stiffened = 0
    for equality in spec.equalities:
        time_constant = max(equality.solref[0], 2 * own_step)
        ratio = (time_constant / (2 * spec.option.timestep)) ** 2
        if equality.solref[0] > 0 and ratio < 1:
            equality.solimp[:2] = np.minimum(1 - (1 - equality.solimp[:2]) * ratio, 0.9999)
            stiffened += 1
    if stiffened:
        changes.append(
            f"{stiffened} equalities get a higher solimp, to stay stiff at this time step."
        )


def run_quick_test(
    spec: mujoco.MjSpec,
    agent: Agent,
    servos: bool,
    control_dt: float,
    own_step: float,
    changes: list[str],
) -> dict[str, str | None]:
    """Run `try_robot`, and shorten the time step if that cures a divergence or an open loop.

    The step stays above half of the file's `own_step`.
    """
    first, step = try_robot(compile_spec(spec), agent, servos), spec.option.timestep
    if not (first[STABLE] or first.get(CLOSED)):
        return first
    for count in (n for n in SUBSTEPS if own_step / 2 < control_dt / n < 0.99 * step):
        spec.option.timestep = control_dt / count
        trial = try_robot(compile_spec(spec), agent, servos)
        if not (trial[STABLE] or trial.get(CLOSED)):
            cause = "the simulation would diverge" if first[STABLE] else "its loops would open"
            changes.append(
                f"timestep: {step:g} -> {control_dt / count:g}, since {cause}. That is "
                f"robot.substeps={count}."
            )
            return trial
    spec.option.timestep = step
    return first
