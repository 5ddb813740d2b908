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
    """A report line for each of the scene's clips, and warnings for those beyond the motors."""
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
                f"{name} exceeds the torque limits of {some(weak)}, so the policy will depart "
                "from it. Check task.clip_fps, slow the clip down, or raise robot.effort_limit."
            )
    return lines, warnings


def torque_shares(robot: Robot, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> np.ndarray:
    """(frames, joints): the inverse-dynamics torques, as shares of the motors' limits.

    Whatever is near the floor supplies the base's wrench, distributed to minimise the torques.
    """
    model, data = copy.copy(robot.model), mujoco.MjData(robot.model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    bodies, spheres = _supports(robot)
    limits, shares = np.minimum(robot.effort_limits, 1e9), []
    for data.qpos[:], data.qvel[:], data.qacc[:] in zip(qpos, qvel, qacc, strict=True):
        mujoco.mj_inverse(model, data)
        levers = motors.moments(model, data)[robot.actuator_ids][:, robot.dof_ids]
        to_shares = np.linalg.pinv(levers.T) / limits[:, None]
        needed, rows = data.qfrc_inverse.copy(), []
        centres = np.einsum("nij,nj->ni", data.xmat[bodies].reshape(-1, 3, 3), spheres[:, :3])
        points = data.xpos[bodies] + centres - spheres[:, 3:] * [0, 0, 1]
        for index in np.flatnonzero(points[:, 2] < TOUCH_M):
            rows.append(jacobian := np.zeros((3, model.nv)))
            mujoco.mj_jac(model, data, jacobian, None, points[index], bodies[index])
        if rows:
            pushes, base = np.vstack(rows).T, slice(robot.root[1], robot.root[1] + 6)
            matrix = np.vstack([pushes[base], to_shares @ pushes[robot.dof_ids]])
            target = np.append(needed[base], to_shares @ needed[robot.dof_ids])
            needed -= pushes @ np.linalg.lstsq(matrix, target, rcond=1e-6)[0]
        shares.append(np.abs(to_shares @ needed[robot.dof_ids]))
    return np.array(shares)


def _supports(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """The points on which a legged robot can rest: bodies (n,), and spheres (n, 4) in those."""
    model, home = robot.model, geometry.at_home(robot.model)
    found = [(model.body(f.body).id, sphere) for f in robot.info.feet for sphere in f.spheres]
    own = geometry.tree_colliders(model, robot.base) if robot.info.feet else []
    for geom in (geom for geom in own if geom not in robot.sole_geoms):
        body, outline = model.geom_bodyid[geom], geometry.outline(model, home, geom)
        found += [(body, [*geometry.to_local(home, body, s[:3]), s[3]]) for s in outline]
    return np.array([b for b, _ in found], int), np.reshape([s for _, s in found], (-1, 4))
