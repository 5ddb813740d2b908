"""Whether a robot's motors can follow a clip, by inverse dynamics."""

import copy

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d

from rlpipe.robots import geometry
from rlpipe.robots.infer import motors
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot
from rlpipe.scene.scene import Scene

SMOOTH_S, TOUCH_M = 0.03, 0.05
TOLERATED = 0.05  # share of the frames that may exceed a limit; a policy can smooth over so few
FRAMES = 3000  # at most; a longer clip is sampled


def motor_report(scene: Scene) -> tuple[list[str], list[str]]:
    """A line on each of the scene's clips, and a warning for each that asks too much."""
    clip, robot, lines, warnings = scene.clip, scene.robots[0], [], []
    assert clip
    if not np.isfinite(robot.effort_limits).any():
        return ["Its motors state no torque limits, so they can follow any clip."], []
    stride = max(1, len(clip.qpos) // FRAMES)
    for name, first, length in zip(clip.names, clip.first, clip.length, strict=True):
        qpos, qvel = (
            table[first : first + length].astype(float) for table in (clip.qpos, clip.qvel)
        )
        smooth = gaussian_filter1d(qvel, SMOOTH_S * clip.fps, axis=0, mode="nearest")
        qacc = np.gradient(smooth, axis=0) * clip.fps
        loads = torque_shares(robot, qpos[::stride], smooth[::stride], qacc[::stride])
        frame, joint = np.unravel_index(loads.argmax(), loads.shape)
        over = (loads > 1).any(axis=1).mean()
        verdict = "can" if over <= TOLERATED else "cannot"
        lines.append(
            f"The motors {verdict} follow {name}: {over:.0%} of its frames need more than a torque "
            f"limit. The most is {loads.max():.0%}, of {robot.joints[joint]} at "
            f"{frame * stride / clip.fps:.1f} s."
        )
        if over > TOLERATED:
            weak = [
                robot.joints[j]
                for j in np.argsort(-(loads > 1).sum(axis=0))
                if loads[:, j].max() > 1
            ]
            warnings.append(
                f"{name} is too much for the motors of {some(weak)}, so the policy will depart "
                "from it. Check task.clip_fps, slow the clip down, or raise robot.effort_limit."
            )
    return lines, warnings


def torque_shares(robot: Robot, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> np.ndarray:
    """(frames, joints): the inverse-dynamics torques, as shares of the motors' limits.

    The sole points near the floor supply the base's wrench, distributed to minimise the torques.
    """
    model, data = copy.copy(robot.model), mujoco.MjData(robot.model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    soles = [(model.body(f.body).id, np.array(s)) for f in robot.info.feet for s in f.spheres]
    limits, shares = np.minimum(robot.effort_limits, 1e9), []
    for data.qpos[:], data.qvel[:], data.qacc[:] in zip(qpos, qvel, qacc, strict=True):
        mujoco.mj_inverse(model, data)
        levers = motors.moments(model, data)[robot.actuator_ids][:, robot.dof_ids]
        to_shares = np.linalg.pinv(levers.T) / limits[:, None]
        needed, rows = data.qfrc_inverse.copy(), []
        for body, sphere in soles:
            point = geometry.to_world(data, body, sphere[:3]) - [0, 0, sphere[3]]
            if point[2] < TOUCH_M:
                rows.append(jacobian := np.zeros((3, model.nv)))
                mujoco.mj_jac(model, data, jacobian, None, point, body)
        if rows:
            pushes, base = np.vstack(rows).T, slice(robot.root[1], robot.root[1] + 6)
            matrix = np.vstack([pushes[base], to_shares @ pushes[robot.dof_ids]])
            target = np.append(needed[base], to_shares @ needed[robot.dof_ids])
            needed -= pushes @ np.linalg.lstsq(matrix, target, rcond=1e-6)[0]
        shares.append(np.abs(to_shares @ needed[robot.dof_ids]))
    return np.array(shares)
