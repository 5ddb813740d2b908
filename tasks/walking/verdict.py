"""Diagnosing a gait's problems, from the results of its tests or from the training metrics."""

from collections.abc import Callable, Mapping

import numpy as np

from rlpipe.diagnose.trend import Trend
from rlpipe.env.task.bound import BoundTask
from rlpipe.evaluate.task_tests import Outcome
from rlpipe.runs.verdict import Problem

COMMAND, AXES = "velocity", ("vx", "vy", "yaw")
FALLING = 0.1  # share of the walk's episodes beyond which falls are a failure
STILL = 0.3  # share of the commanded velocity under which a robot stands still
LAGGING, SWAY = 0.5, 0.15  # it lags if its error exceeds this share of `still_error`, and these m/s
CLEAR_FROM = 0.4  # share of total_steps after which `foresee` predicts. Bipeds walk by a third
TRIAL_FROM = 0.5  # share of total_steps at which the walk test is run once

LONGER = "train longer (total_steps)"
AGAINST_FALLS = (
    f"{LONGER}; see in `rlpipe check` whether the robot holds its pose (robot.kp, robot.kd, "
    "robot.default_pose); or narrow the ranges of task.commands.velocity. If reward/total is "
    "negative, falling pays: set task.min_reward=0."
)
AGAINST_STANDING = (
    f"{LONGER}; weigh the rewards for velocity up against the penalties (reward/* in the metrics "
    "shows each); or allow larger steps with robot.action_scale."
)
AGAINST_LAG = (
    f"{LONGER}; narrow the ranges of task.commands.velocity to what the robot can do; or check "
    "robot.kp, robot.action_scale and robot.gait_period."
)
AGAINST_SHUFFLING = (
    "reward the swing (contact_timing and foot_height, or air_time) and raise the penalty "
    "foot_slip in task.rewards; or stiffen the legs with robot.kp."
)

Figures = Mapping[str, float]


def of_walk(figures: Figures, episodes: int, min_swing_s: float, max_slip: float) -> list[Problem]:
    """The problems that the walk test shows. Falling or standing still explains all others."""
    error, still, problems = figures["velocity_error"], figures["still_error"], []
    errors = f"its velocity error is {error:.2f} m/s, and not moving scores {still:.2f}."
    if falls := figures["falls"]:
        finding = f"The robot falls in {falls} of {episodes} walks."
        problems.append(Problem("falls", finding, AGAINST_FALLS, falls > FALLING * episodes))
        if falls > episodes / 2:
            return problems
    if figures["speed_share"] < STILL:
        finding = f"The robot stands still, or nearly: {errors}"
        return [*problems, Problem("stands_still", finding, AGAINST_STANDING)]
    if error > max(LAGGING * still, SWAY):
        problems.append(Problem("lags", f"The robot lags its commands: {errors}", AGAINST_LAG))
    if figures["swing_s"] < min_swing_s - 1e-9 or figures["slip"] > max_slip:
        finding = (
            f"The robot shuffles: its feet swing for {figures['swing_s']:.2f} s and slip at "
            f"{figures['slip']:.3f} m/s, where a gait has at least {min_swing_s:g} s and at most "
            f"{max_slip:g} m/s."
        )
        problems.append(Problem("shuffles", finding, AGAINST_SHUFFLING))
    return problems


def of_gait(gait: str, agreement: float, enough: float = 0.8) -> list[Problem]:
    """A non-fatal problem if the feet's `agreement` with a gait is too low. NaN gives none."""
    finding = f"For {gait}, the feet of one phase agree in only {agreement:.0%} of the steps."
    advice = f"{LONGER}, raise the reward contact_timing, or shorten robot.gait_period."
    return [Problem("off_the_beat", finding, advice, fatal=False)] if agreement < enough else []


def of_swerve(falls: int, episodes: int, max_fall_share: float) -> list[Problem]:
    """The weakness that the swerve test shows, if any."""
    if falls <= max_fall_share * episodes:
        return []
    finding = f"The robot falls in {falls} of {episodes} episodes with sharp changes of command."
    advice = f"{LONGER}, or raise the shares corners and swerves of task.commands.velocity."
    return [Problem("falls_in_swerves", finding, advice, fatal=False)]


def of_stand(
    figures: Figures, episodes: int, max_footsteps: int, max_drift: float
) -> list[Problem]:
    """The weakness that the stand test shows, if any."""
    footsteps, drift, falls = (figures[key] for key in ("footsteps", "drift", "falls"))
    if falls:
        finding = f"Told to stand, the robot falls in {falls} of {episodes} episodes."
    elif footsteps > max_footsteps or drift > max_drift:
        finding = (
            f"Told to stand, the robot takes up to {footsteps} footsteps and drifts up to "
            f"{100 * drift:.0f} cm."
        )
    else:
        return []
    advice = f"{LONGER}, or raise task.commands.velocity.standing and the penalty stand_still."
    return [Problem("restless", finding, advice, fatal=False)]


def foresee(trend: Trend, task: BoundTask, trial: Callable[[], Outcome | None]) -> Problem | None:
    """Predict during training whether the robot will still fall, stand or shuffle at the end."""
    if trend.spent < CLEAR_FROM or COMMAND not in task.commands:
        return None
    now, at_end = trend.outlook("survival_s")
    if max(now, at_end) < min(task.config.episode_s, 20) / 4:
        finding = f"The robot falls after {now:.1f} s on average, and hardly gets better."
        return Problem("falls", finding, AGAINST_FALLS)
    (now, at_end), still = trend.outlook("task/velocity_error"), _still_error(task)
    # With small commands, pushes and noise dominate the error.
    if still > 2 * SWAY and now > 0.9 * still and at_end > 0.75 * still:
        finding = (
            f"The robot does not set off: task/velocity_error stays at {now:.2f} m/s, and not "
            f"moving scores about {still:.2f}."
        )
        return Problem("stands_still", finding, AGAINST_STANDING)
    # No metric of training shows a shuffle. Slip still falls later on, but short swings stay.
    if trend.spent >= TRIAL_FROM and (outcome := trial()):
        short = outcome.figures["swing_s"] < 0.1
        return next((p for p in outcome.problems if p.cause == "shuffles" and short), None)
    return None


def _still_error(task: BoundTask) -> float:
    """The mean commanded speed in m/s, which is the error of not moving. Zero without ranges."""
    params = task.commands[COMMAND].config.params
    low, high = np.array([params.get(axis, (0, 0)) for axis in AXES[:2]], float).T
    inside, corners = (
        np.hypot(*np.meshgrid(*np.linspace(low, high, points).T)).mean() for points in (101, 2)
    )
    at_corners, standing = params.get("corners", 0), params.get("standing", 0)
    return float(at_corners * corners + max(0, 1 - at_corners - standing) * inside)
