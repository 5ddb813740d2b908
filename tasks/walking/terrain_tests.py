"""The tests of a gait on uneven ground, in plain MuJoCo. docs/terrain.md defines them."""

import math

import jax
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation
from tabulate import tabulate

from rlpipe.env.state import State
from rlpipe.evaluate.plain import Export, LeftOut
from rlpipe.evaluate.task_tests import Curves, Outcome
from rlpipe.runs.verdict import Problem
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.tiles import RIM_M
from rlpipe.tasks.walking.tests import Walkers
from rlpipe.tasks.walking.verdict import AXES, COMMAND, LONGER

ASKEW, STEERING = np.radians(10), 1.5  # the largest initial yaw error in rad; a gain in 1/s
STEPS, WIDTH_M, RUN_UP_M, LANDING_M, CLIMB_S = 8, 4.0, 1.0, 4.0, 20
PATIENCE, FILE_M = 3, 2.0  # the time limit, in nominal times; the distance on a file's terrain


class Hikers(Walkers):
    """Robots that are told to walk straight ahead, each from a start of its own."""

    def __init__(self, export: Export, starts: np.ndarray, headings: np.ndarray) -> None:
        """`starts` are rows like those of `Scene.starts`, and `headings` are in rad."""
        super().__init__(export, len(starts))
        self.origins, self.headings, relief = starts[:, :2], headings, export.task.scene.relief
        assert relief
        home = self.qpos[0, self.start :][:7]
        normals = np.column_stack([-starts[:, 3:], np.ones(len(starts))])
        askew = np.random.default_rng(0).uniform(-ASKEW, ASKEW, len(starts))
        for data, start, normal, yaw in zip(
            self.data, starts, normals, headings + askew, strict=True
        ):
            tilt = Rotation.align_vectors([normal], [[0, 0, 1]])[0]
            turn = (
                tilt
                * Rotation.from_euler("z", yaw)
                * Rotation.from_quat(home[3:], scalar_first=True)
            )
            pos = start[:3] + tilt.apply([0, 0, home[2] - relief.height(np.zeros(2), home[2])])
            data.qpos[self.start :][:7] = [*pos, *turn.as_quat(scalar_first=True)]
            mujoco.mj_forward(self.model, data)

    @property
    def fallen(self) -> np.ndarray:
        x, y = self.qpos[:, self.start + 4 :][:, :2].T
        return (1 - 2 * (x * x + y * y) < 0.5) | self.measure(_is_down)

    def arrive(self, speed: float, way: float | np.ndarray, seconds: float) -> np.ndarray:
        """(worlds,): whether each covers `way` m along its heading in time, without a fall."""
        turns = self.export.ranges(COMMAND, AXES)[2]
        ahead = np.column_stack([np.cos(self.headings), np.sin(self.headings)])
        arrived = np.zeros(len(ahead), bool)
        while self.running.any() and self.steps * self.export.control_dt < seconds:
            w, x, y, z = self.qpos[:, self.start + 3 :][:, :4].T
            off = self.headings - np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
            command = np.tile([speed, 0.0, 0.0], (len(ahead), 1))
            command[:, 2] = np.clip(STEERING * np.angle(np.exp(1j * off)), *turns)
            list(self.follow(command[None]))
            arrived |= self.running & (np.sum((self.places - self.origins) * ahead, axis=1) >= way)
            self.running &= ~arrived
        return arrived


def _is_down(state: State) -> jax.Array:
    return state.support.height < state.robot.info.height / 2


def cross(export: Export, episodes: int, speed: float = 0.5) -> Outcome:
    """Test that the robot walks from the middle of each tile to its rim, at `speed` m/s.

    Gives the share of successes, in all and by kind of ground, and curves over the levels.
    """
    scene = export.task.scene
    if not scene.relief:
        raise LeftOut("the ground is flat")
    terrain, shape = scene.terrain, scene.starts.shape[:2]
    each, speed = math.ceil(episodes / math.prod(shape)), _within_range(export, speed)
    if terrain.tiles:
        starts = np.repeat(scene.starts[:, :, :1], each, axis=2).reshape(-1, 5)
        headings, way = np.arange(len(starts)) % 4 * np.pi / 2, terrain.side / 2 - RIM_M
    else:
        starts, way = np.resize(scene.starts[0, 0], (each, 5)), FILE_M
        headings = np.arctan2(*(scene.relief.centre - starts[:, :2]).T[::-1])
    arrived = Hikers(export, starts, headings).arrive(speed, way, PATIENCE * way / speed)
    shares = dict(zip(terrain.kinds, arrived.reshape(*shape, each).mean(axis=2), strict=True))
    rows = [[kind, *(f"{share:.0%}" for share in row)] for kind, row in shares.items()]
    summary = f"success {arrived.mean():.0%}: {way:g} m at {speed:g} m/s, {each} on each tile\n"
    summary += tabulate(rows, ["level", *map(str, range(shape[1]))], "plain", stralign="right")
    figures = {"episodes": len(starts), "success": arrived.mean()}
    figures |= {f"success_{kind}": row.mean() for kind, row in shares.items()}
    weak = ", ".join(kind for kind, row in shares.items() if row.mean() < 0.5)
    finding = f"The robot crosses under half of the ground of these kinds: {weak}."
    advice = (
        f"{LONGER}, or make the terrain easier. Its metrics terrain/* show how far it has come."
    )
    problems = [Problem("low_success", finding, advice, fatal=False)] if weak else []
    curves = Curves("level", range(shape[1]), {kind: list(row) for kind, row in shares.items()})
    return Outcome(figures, summary, problems, curves)


def stairs(
    export: Export, episodes: int, rises: list[float], tread: float = 0.3, speed: float = 0.5
) -> Outcome:
    """Test a straight flight of 8 steps for each of the `rises`, up and down. Lengths are in m.

    Gives the share of successes each way, and with several rises, curves over them.
    """
    shares, speed = dict[str, list[float]](up=[], down=[]), _within_range(export, speed)
    first = 2 * RUN_UP_M  # the x of the lowest riser
    last = first + (STEPS - 1) * tread
    for rise in rises:
        sides = [last + LANDING_M, -WIDTH_M / 2, WIDTH_M / 2]
        boxes = np.array([[first + n * tread, *sides, (n + 1) * rise] for n in range(STEPS)])
        flight = export.on(Ground(np.zeros(2), np.zeros(2), np.zeros(()), boxes))
        assert flight.task.scene.relief
        starts = np.zeros((2 * episodes, 5))
        starts[:, 0] = np.repeat([first - RUN_UP_M, last + RUN_UP_M], episodes)
        starts[:, 2] = flight.task.scene.relief.height(starts[:, :2])
        way = RUN_UP_M + last - first + tread + np.abs(export.robot.footprint[:, 0]).max()
        robots = Hikers(flight, starts, np.repeat([0, np.pi], episodes))
        arrived = robots.arrive(speed, way, CLIMB_S) & (np.abs(robots.places[:, 1]) < WIDTH_M / 2)
        for direction, share in zip(shares, arrived.reshape(2, -1).mean(axis=1), strict=True):
            shares[direction].append(share)
    centimetres = [100 * rise for rise in rises]
    summary = "\n".join(
        f"up {up:.0%}, down {down:.0%} of {episodes}, at {rise:g} cm on {100 * tread:g} cm treads"
        for rise, up, down in zip(centimetres, *shares.values(), strict=True)
    )
    figures = {direction: float(np.mean(values)) for direction, values in shares.items()}
    return Outcome(
        figures, summary, (), Curves("rise (cm)", centimetres, shares) if rises[1:] else None
    )


def _within_range(export: Export, speed: float) -> float:
    if (fastest := export.ranges(COMMAND, AXES)[0, 1]) <= 0:
        raise LeftOut("its commands never lead ahead")
    return min(speed, fastest)
