"""The tests of a gait in plain MuJoCo: walk, swerve and stand. docs/results.md defines them.

Commands are drawn within the task's own ranges. A terrain is replaced by a level floor, so that the
figures always mean the same.
"""

from collections.abc import Iterator, Sequence

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rlpipe.evaluate.plain import Export, Worlds
from rlpipe.evaluate.task_tests import Outcome, watched_by
from rlpipe.tasks.walking import verdict as verdict
from rlpipe.tasks.walking.verdict import AXES, COMMAND

SECONDS, COMMAND_S = 20, 5
SWERVE_S, OFFBEAT_S = 2.5, 2.58  # 2.5 s is a multiple of many gait periods, and 2.58 s is not
STOP_S, STILL_S = 4, 6


class Walkers(Worlds):
    """Legged robots that follow a velocity command until they fall.

    By default, the task draws any further commands.
    """

    def __init__(self, export: Export, count: int, drawn: Sequence[str] | None = None) -> None:
        further = [name for name in export.task.commands if name != COMMAND]
        super().__init__(export, count, further if drawn is None else drawn)
        self.start, self.first_dof = export.robot.root
        self.feet = self.model.body_weldid[export.robot.foot_ids]
        self.standing = self.data[0].qpos[self.start + 2]

    def follow(self, commands: np.ndarray) -> Iterator[np.ndarray]:
        """Take a step for each command (steps, worlds, 3). Yields the worlds that took it."""
        for command in commands:
            self.commands[COMMAND], stepped = command.astype(np.float32), self.running.copy()
            self.step()
            self.running &= ~(self.fallen | self.diverged)
            yield stepped
            if not self.running.any():
                return

    @property
    def falls(self) -> int:
        """How many of the robots have fallen."""
        return int(np.sum(~self.running))

    @property
    def fallen(self) -> np.ndarray:
        """(worlds,): whether the tilt is over 60 degrees, or the height under half of standing."""
        _, _, height, _, x, y, _ = self.qpos[:, self.start :][:, :7].T
        return (1 - 2 * (x * x + y * y) < 0.5) | (height < self.standing / 2)

    @property
    def places(self) -> np.ndarray:
        """(worlds, 2): the base's x and y in m, world frame."""
        return self.qpos[:, self.start :][:, :2]

    @property
    def velocities(self) -> np.ndarray:
        """(worlds, 3): vx and vy in m/s and the yaw rate in rad/s, base frame."""
        turn = Rotation.from_quat(self.qpos[:, self.start + 3 :][:, :4], scalar_first=True)
        rates = self.qvel[:, self.first_dof :]
        return np.column_stack([turn.apply(rates[:, :3], inverse=True)[:, :2], rates[:, 5]])

    def touch(self, world: int) -> tuple[np.ndarray, list[float]]:
        """Which feet are on the ground, and the sliding speed in m/s at each contact with it."""
        model, data, jacobian = self.model, self.data[world], np.zeros((3, self.model.nv))
        mujoco.mj_step1(model, data)  # the contacts of the new state
        down, slips = set(), []
        pairs = model.geom_bodyid[data.contact.geom].tolist()
        for (ground, body), point in zip(map(sorted, pairs), data.contact.pos, strict=True):
            if ground == 0:
                mujoco.mj_jac(model, data, jacobian, None, point, body)
                slips.append(np.hypot(*jacobian[:2] @ data.qvel))
                down.add(model.body_weldid[body])
        return np.array([foot in down for foot in self.feet]), slips


def random_velocities(export: Export, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, episodes, 3): velocity commands within the task's ranges, new every 5 s."""
    low, high = export.ranges(COMMAND, AXES).T
    draws = rng.uniform(low, high, (episodes, SECONDS // COMMAND_S, 3))
    return held(draws, COMMAND_S, export)


def held(commands: np.ndarray, seconds: float, export: Export) -> np.ndarray:
    """Repeat commands (worlds, n, 3) for `seconds` each. Returns (steps, worlds, 3)."""
    return np.repeat(commands.swapaxes(0, 1), round(seconds / export.control_dt), axis=0)


def agreement(down: np.ndarray, offsets: Sequence[float]) -> tuple[float, float]:
    """How well the contacts `down` (steps, feet) match a gait with these phase offsets.

    Returns the share of steps in which two feet of the same phase are both up or both down, and the
    share in which exactly one of two feet in opposite phase is down. Each is for the worst pair of
    feet, and NaN if the gait has no such pair.
    """
    gaps, shares = np.subtract.outer(offsets, offsets) % 1, []
    alike = (down[:, :, None] == down[:, None, :]).sum(axis=0) / max(len(down), 1)
    for gap, share in ((0, alike), (0.5, 1 - alike)):
        pairs = np.isclose(gaps, gap) & ~np.eye(len(gaps), dtype=bool)
        shares.append(share[pairs].min() if pairs.any() and len(down) else np.nan)
    return shares[0], shares[1]


@watched_by(verdict.foresee)
def walk(
    export: Export, episodes: int, min_swing_s: float = 0.12, max_slip: float = 0.1
) -> Outcome:
    """Test the tracking of commands that are drawn uniformly from the ranges every 5 s.

    Gives the mean errors in m/s and rad/s, the falls, the median time in s that a foot is in the
    air, and the mean sliding speed in m/s at the contacts with the ground. `still_error` is the
    velocity error of a robot that does not move, and `speed_share` the share of the commanded
    velocity that this one reaches. `feet_agree` and `feet_alternate` are the `agreement` with
    `robot.gait`, in a task that has a clock.
    """
    ranges, robots = export.ranges(COMMAND, AXES), Walkers(export.on_level_ground, episodes)
    commands = random_velocities(export, episodes, np.random.default_rng(0))
    in_air = np.zeros((episodes, len(robots.feet)), int)
    asked, reached, swings, slips = [], [], list[int](), list[float]()
    contacts = []
    for command, stepped in zip(commands, robots.follow(commands), strict=False):
        asked.append(command[stepped])
        reached.append(robots.velocities[stepped])
        for world in np.flatnonzero(stepped).tolist():
            down, speeds = robots.touch(world)
            swings += [steps for steps in in_air[world, down].tolist() if steps]
            in_air[world] = np.where(down, 0, in_air[world] + 1)
            slips += speeds
            contacts.append(down)
    wanted, actual = np.concatenate(asked), np.concatenate(reached)
    along, squared = np.sum(wanted[:, :2] * actual[:, :2]), np.sum(wanted[:, :2] ** 2)
    figures = {
        "velocity_error": np.linalg.norm((actual - wanted)[:, :2], axis=1).mean(),
        "yaw_error": np.abs(actual - wanted)[:, 2].mean(),
        "falls": robots.falls,
        "swing_s": np.median(swings or [0]) * export.control_dt,
        "slip": np.mean(slips or [0]),
        "still_error": np.linalg.norm(wanted[:, :2], axis=1).mean(),
        "speed_share": along / squared if squared else 1.0,
    }
    spans = [f"{axis} {low:g} to {high:g}" for axis, (low, high) in zip(AXES, ranges, strict=True)]
    offsets, agree = [foot.offset for foot in export.robot.info.feet], np.nan
    if "gait_phase" in export.inputs:
        agree, figures["feet_alternate"] = agreement(np.array(contacts), offsets)
        figures["feet_agree"] = agree
    level = ", on level ground" if export.task.scene.relief else ""
    level += f"; the feet of one phase agree in {agree:.0%} of the steps" if agree >= 0 else ""
    summary = (
        "velocity_error {velocity_error:.3f} m/s, yaw_error {yaw_error:.3f} rad/s, falls {falls} "
        "of {episodes}, swing {swing_s:.2f} s, slip {slip:.3f} m/s\n"
    ).format(**figures, episodes=episodes) + f"with commands of {', '.join(spans)}{level}"
    limits = (0, np.inf) if export.robot.info.wheels else (min_swing_s, max_slip)
    problems = verdict.of_walk(figures, episodes, *limits) or verdict.of_gait("robot.gait", agree)
    return Outcome(figures, summary, problems)


def swerve(export: Export, episodes: int, max_fall_share: float = 1 / 16) -> Outcome:
    """Count the falls while the command jumps between the corners of its ranges, every 2.5 s.

    `offbeat_falls` are those of as many episodes again, in which it jumps every 2.58 s.
    """
    (low, high), falls = export.ranges(COMMAND, AXES).T, []
    for every_s in (SWERVE_S, OFFBEAT_S):
        robots, rng = Walkers(export.on_level_ground, episodes), np.random.default_rng(0)
        sides = [rng.choice(2, (round(SECONDS / every_s), 3)) for _ in range(episodes)]
        list(robots.follow(held(np.choose(sides, [low, high]), every_s, export)))
        falls.append(robots.falls)
    summary = f"falls {falls[0]} of {episodes}, and {falls[1]} of {episodes} off the beat"
    problems = verdict.of_swerve(max(falls), episodes, max_fall_share)
    return Outcome({"falls": falls[0], "offbeat_falls": falls[1]}, summary, problems)


def stand(
    export: Export, episodes: int, max_footsteps: int = 2, max_drift: float = 0.06
) -> Outcome:
    """Test that the robot stands still when the command becomes zero, after 4 s.

    Gives the falls, and the most footsteps and the largest drift in m of any other episode, from 6
    s on.
    """
    robots, rng = Walkers(export.on_level_ground, episodes), np.random.default_rng(0)
    times = np.arange(round(SECONDS / export.control_dt)) * export.control_dt
    low, high = export.ranges(COMMAND, AXES).T
    draws = rng.uniform(low, high, (episodes, 3))
    places, down = [], []
    for time, _ in zip(times, robots.follow(draws * (times < STOP_S)[:, None, None]), strict=False):
        if time >= STILL_S:
            places.append(robots.places)
            down.append([robots.touch(world)[0] for world in range(episodes)])
    footsteps, drift = 0, 0.0
    if (upright := robots.running).any():
        landings = np.diff(np.array(down, int)[:, upright], axis=0) > 0
        footsteps = int(landings.sum(axis=(0, 2)).max())
        drift = np.linalg.norm(np.array(places) - places[0], axis=2)[:, upright].max()
    figures = {"footsteps": footsteps, "drift": drift, "falls": robots.falls}
    summary = (
        f"footsteps {footsteps}, drift {100 * drift:.1f} cm, falls {robots.falls} of {episodes}"
    )
    return Outcome(figures, summary, verdict.of_stand(figures, episodes, max_footsteps, max_drift))
