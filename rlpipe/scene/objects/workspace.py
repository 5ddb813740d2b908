"""Where on a table an arm can work with its tool pointing down, by inverse kinematics."""

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import Workspace
from rlpipe.scene.objects.gripper import Tool

DOWN = np.array([0.0, 0, -1])
HEADINGS = {"+x": (1, 0), "+y": (0, 1), "-x": (-1, 0), "-y": (0, -1)}
LOW_M, STEP_M = 0.02, 0.01
SHARE = 0.5  # of the span that the tool reaches on the table, for the side of the workspace
STARTS = 24  # random initial poses for the inverse kinematics
MARGIN = 0.1  # rad that a pose keeps from the joints' limits


class Arm:
    """The inverse kinematics of the joints between the base and the tool."""

    def __init__(self, model: mujoco.MjModel, qpos: np.ndarray, tool: Tool) -> None:
        self.model, self.data, self.tool = model, geometry.posed(model, qpos), tool
        self.hand = model.body(tool.hand).id
        self.joints = geometry.joints_to(model, self.hand)
        self.addresses = model.jnt_qposadr[self.joints]
        low, high = geometry.limits(model, self.joints)
        margin = np.minimum(MARGIN, 0.1 * (high - low))
        self.low, self.high = low + margin, high - margin
        links = np.diff([*self.data.xanchor[self.joints[1:]], self.tip()], axis=0)
        self.length = float(np.linalg.norm(links, axis=1).sum())
        self.root = self.data.xanchor[self.joints[0], :2].copy()

    def tip(self) -> np.ndarray:
        """The tool point in the world frame, in the latest pose."""
        return geometry.to_world(self.data, self.hand, self.tool.point)

    def solve(self, start: np.ndarray, goal: np.ndarray, down: bool = True) -> np.ndarray | None:
        """Joint positions near `start` that put the tool at `goal`, or None."""
        model, data, angles = self.model, self.data, start.copy()
        linear, angular = np.zeros((2, 3, model.nv))
        for _ in range(60):
            data.qpos[self.addresses] = angles
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            pointing = data.xmat[self.hand].reshape(3, 3) @ self.tool.approach
            error = np.append(goal - self.tip(), 0.1 * down * (DOWN - pointing))
            if np.abs(error).max() < 1e-3:
                return angles
            mujoco.mj_jac(model, data, linear, angular, self.tip(), self.hand)
            turning = 0.1 * down * np.cross(angular.T, pointing).T
            jacobian = np.vstack([linear, turning])[:, model.jnt_dofadr[self.joints]]
            slope = error @ jacobian
            jacobian *= np.where(slope > 0, angles < self.high, angles > self.low)
            step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 4e-4 * np.eye(6), error)
            angles = np.clip(angles + np.clip(step, -0.4, 0.4), self.low, self.high)
        return None

    def best_pose(self, first: np.ndarray, goal: np.ndarray, table: float) -> np.ndarray | None:
        """The best solution for `goal`: free of contacts, elbow up, and far from the limits."""
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        draws = np.random.default_rng(0).uniform(-0.6, 0.6, (STARTS, len(middle)))
        ranked = []
        for start in (np.clip(first, self.low, self.high), middle, *(middle + half * draws)):
            if (angles := self.solve(start, goal)) is not None:
                mujoco.mj_collision(self.model, self.data)
                heights = self.data.xanchor[self.joints[1:], 2] - table
                cost = np.mean(((angles - middle) / half) ** 2) - 3 * heights.mean() / self.length
                ranked.append((self.data.ncon + 100 * (heights.min() < 0), cost, angles))
        return min(ranked, key=lambda entry: entry[:2])[2] if ranked else None


def find_workspace(
    model: mujoco.MjModel, qpos: np.ndarray, tool: Tool, table: float, forward: str | None
) -> tuple[Workspace, np.ndarray]:
    """A workspace in the middle of the arm's reach, and a qpos with the tool above its centre."""
    arm = Arm(model, qpos, tool)
    hover = table + min(0.15, 0.2 * arm.length)
    named = [name for name in HEADINGS if forward in (None, name, name.lstrip("+"))]
    for ahead, share in ((np.array(HEADINGS[n]), s) for n in named for s in (0.45, 0.3, 0.6)):

        def at(radius: float, height: float, ahead: np.ndarray = ahead) -> np.ndarray:
            return np.append(arm.root + radius * ahead, height)

        first = arm.best_pose(qpos[arm.addresses], at(share * arm.length, hover), table)
        if first is None or arm.solve(first, at(share * arm.length, table + LOW_M)) is None:
            continue
        near, far = (
            _farthest(arm, first, at(share * arm.length, table + LOW_M), np.append(way, 0))
            for way in (-ahead, ahead)
        )
        near = max(share * arm.length - near, 0.2 * arm.length)
        far = share * arm.length + far
        centre, half = at((near + far) / 2, hover), SHARE * (far - near) / 2
        if half < LOW_M or (angles := arm.solve(first, centre)) is None:
            continue
        corners = [centre + half * np.array([x, y, 0]) for x in (-1, 1) for y in (-1, 1)]
        top = hover + min(_farthest(arm, angles, corner, -DOWN, down=False) for corner in corners)
        low, high = np.append(centre[:2] - half, table), np.append(centre[:2] + half, top)
        qpos = qpos.copy()
        qpos[arm.addresses] = angles.round(4)
        return Workspace(low=low.round(3).tolist(), high=high.round(3).tolist()), qpos
    raise UserError(
        f"The arm cannot point its tool '{tool.hand}' down at the table, whose top is at z = "
        f"{table:g}. Check the joints' ranges, that the file's z is up, and that no floor in it "
        "lies far below the arm. Or set robot.end_effector or robot.forward."
    )


def _farthest(
    arm: Arm, angles: np.ndarray, start: np.ndarray, direction: np.ndarray, down: bool = True
) -> float:
    """How far in m the tool can move from `start` along `direction`."""
    for distance in np.arange(0, arm.length, STEP_M):
        if (solved := arm.solve(angles, start + distance * direction, down)) is None:
            return max(0.0, float(distance - STEP_M))
        angles = solved
    return arm.length
