"""Where on a table an arm can work with its tool pointing down, by inverse kinematics."""

import itertools
from collections.abc import Iterator

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.description import Workspace
from rlpipe.scene.objects.gripper import Tool
from rlpipe.scene.objects.table import Table

DOWN = np.array([0.0, 0, -1])
HEADINGS = {"+x": (1, 0), "+y": (0, 1), "-x": (-1, 0), "-y": (0, -1)}
LOW_M, STEP_M = 0.02, 0.01
SHARE = 0.5  # the workspace's side, as a share of the span that the tool reaches on the table
WIDTH_M = 0.2  # its least width: a small arm reaches farther by turning than by stretching
STARTS = 24  # random initial poses for the inverse kinematics
MARGIN, TIGHT = 0.1, 0.005  # rad from the joints' limits: the preferred margin, and the least
LOW_CEILINGS_M = (0.06, 0.045, 0.03)  # for an arm that points down only near the table
SHRUNK = (1, 0.8, 0.6, 0.4)  # of a workspace's side, until all of it can be reached


class Arm:
    """The inverse kinematics of the joints between the base and the tool."""

    def __init__(self, model: mujoco.MjModel, qpos: np.ndarray, tool: Tool, margin: float) -> None:
        self.model, self.data, self.tool = model, geometry.posed(model, qpos), tool
        self.hand = model.body(tool.hand).id
        self.joints = geometry.joints_to(model, self.hand)
        self.addresses = model.jnt_qposadr[self.joints]
        low, high = geometry.limits(model, self.joints)
        margins = np.minimum(margin, 0.1 * (high - low))
        self.low, self.high = low + margins, high - margins
        self.start = qpos[self.addresses]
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

    def best_pose(self, goal: np.ndarray, table: float) -> np.ndarray | None:
        """The best solution for `goal`: free of contacts, elbow up, and far from the limits."""
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        draws = np.random.default_rng(0).uniform(-0.6, 0.6, (STARTS, len(middle)))
        ranked = []
        for start in (np.clip(self.start, self.low, self.high), middle, *(middle + half * draws)):
            if (angles := self.solve(start, goal)) is not None:
                mujoco.mj_collision(self.model, self.data)
                heights = self.data.xanchor[self.joints[1:], 2] - table
                cost = np.mean(((angles - middle) / half) ** 2) - 3 * heights.mean() / self.length
                ranked.append((self.data.ncon + 100 * (heights.min() < 0), cost, angles))
        return min(ranked, key=lambda entry: entry[:2])[2] if ranked else None


def find_workspace(
    model: mujoco.MjModel, qpos: np.ndarray, tool: Tool, table: Table, forward: str | None
) -> tuple[Workspace, np.ndarray] | None:
    """A workspace in the middle of the arm's reach, and a qpos with the tool above its centre.

    The tool can point down in all of the workspace. In that qpos it tilts if it has to, in order
    to clear the objects. None if the tool cannot point down at this table.
    """
    usual, tight = Arm(model, qpos, tool, MARGIN), Arm(model, qpos, tool, TIGHT)
    hover = min(0.15, 0.2 * usual.length)
    tries = [(usual, hover), *((tight, height) for height in LOW_CEILINGS_M)]
    named = [name for name in HEADINGS if forward in (None, name, name.lstrip("+"))]
    for name, (arm, height), share in itertools.product(named, tries, (0.45, 0.3, 0.6)):
        ahead, rise = np.array([*HEADINGS[name], 0]), -height * DOWN
        start = np.append(arm.root, table.top) + share * arm.length * ahead
        if not table.supports(start) or (first := arm.best_pose(start + rise, table.top)) is None:
            continue
        for centre, half in _rectangles(arm, first, start, ahead, table):
            rim = [centre + half * [x, y, 0] for x in (-1, 0, 1) for y in (-1, 0, 1)]
            goals = (point + up for up in (rise, -LOW_M * DOWN) for point in rim)
            if not all(map(table.supports, rim)) or any(arm.solve(first, g) is None for g in goals):
                continue
            angles = arm.solve(first, centre + rise)
            assert angles is not None
            top = height + min(_farthest(tight, angles, point + rise, -DOWN)[0] for point in rim)
            if hover > height:
                angles = _farthest(arm, angles, centre + rise, -DOWN, hover - height, False)[1]
            low, high = centre - half, centre + half - top * DOWN
            qpos = qpos.copy()
            qpos[arm.addresses] = angles.round(4)
            return Workspace(low=low.round(3).tolist(), high=high.round(3).tolist()), qpos
    return None


def _rectangles(
    arm: Arm, angles: np.ndarray, start: np.ndarray, ahead: np.ndarray, table: Table
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The centres and half sides (3,) of rectangles on the table, in line with `ahead`.

    The first is in the middle of the span that the tool reaches. The others are off-centre, and
    then smaller.
    """
    spans = []
    for way in (-ahead, ahead):
        span = _farthest(arm, angles, start - LOW_M * DOWN, way)[0]
        while span > 0 and not table.supports(start + span * way):
            span -= STEP_M
        spans.append(span)
    near, far = -min(spans[0], np.linalg.norm(start[:2] - arm.root) - 0.2 * arm.length), spans[1]
    for shrunk, shift in itertools.product(SHRUNK, (0, -0.1, 0.1, -0.2, 0.2)):
        if (half := shrunk * SHARE * (far - near) / 2) >= LOW_M:
            halves = np.where(ahead, half, max(half, shrunk * WIDTH_M / 2)) * [1, 1, 0]
            yield start + ((near + far) / 2 + shift * (far - near)) * ahead, halves


def _farthest(
    arm: Arm,
    angles: np.ndarray,
    start: np.ndarray,
    direction: np.ndarray,
    most: float | None = None,
    down: bool = True,
) -> tuple[float, np.ndarray]:
    """How far in m the tool can move from `start` along `direction`, and the joints there."""
    reached = 0.0
    for distance in np.arange(0, most or arm.length, STEP_M):
        if (solved := arm.solve(angles, start + distance * direction, down)) is None:
            break
        angles, reached = solved, float(distance)
    return reached, angles
