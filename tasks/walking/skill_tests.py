"""The tests of commanded gaits, of running and of a carried arm, in plain MuJoCo."""

import copy

import numpy as np

from rlpipe.env.events import available_torque, torque_speed_limit
from rlpipe.evaluate.plain import Export, LeftOut
from rlpipe.evaluate.task_tests import Outcome
from rlpipe.robots.infer.gaits import GAITS, gait_offsets
from rlpipe.runs.verdict import Problem
from rlpipe.tasks.walking import arm, gait, verdict
from rlpipe.tasks.walking.tests import (
    COMMAND_S,
    SECONDS,
    Walkers,
    agreement,
    held,
    random_velocities,
)
from rlpipe.tasks.walking.verdict import LONGER

SETTLE_S = 1  # after a change of command, before the errors of height and tool count
RUN_UP_S, RUN_S, STOP_S = 3, 5, 4


def _is_settled(robots: Walkers, every_s: float) -> bool:
    steps = (robots.steps - 1) % round(every_s / robots.export.control_dt)
    return steps * robots.export.control_dt >= SETTLE_S


def gaits(export: Export, episodes: int, min_agreement: float = 0.8) -> Outcome:
    """Test a `GaitCommand` and a height command, which change with the velocity every 5 s.

    Gives, for each gait, the `agreement` of the feet; the mean errors of velocity in m/s, of height
    in m and of the step rate as a share; and the falls.
    """
    if not {gait.GAIT, gait.HEIGHT} <= export.task.commands.keys():
        raise LeftOut(f"it needs the commands {gait.GAIT} and {gait.HEIGHT}")
    names, rng = export.task.commands[gait.GAIT].config.params["gaits"], np.random.default_rng(0)
    robots, robot = Walkers(export.on_level_ground, episodes), export.robot
    shape = episodes, SECONDS // COMMAND_S
    kinds = rng.permutation(np.arange(np.prod(shape)) % len(names)).reshape(shape)
    ranges = (*export.ranges(gait.GAIT, ["rate"]), *export.ranges(gait.HEIGHT, ["share"]))
    rates, shares = (rng.uniform(low, high, shape) for low, high in ranges)
    rhythms = np.dstack([np.array([GAITS[name] for name in names])[kinds], rates])
    plan = (held(it, COMMAND_S, export) for it in (kinds, rhythms, shares))
    velocities, rows = random_velocities(export, episodes, rng), []
    for velocity, kind, rhythm, share in zip(velocities, *plan, strict=True):
        robots.commands |= {
            gait.GAIT: rhythm.astype("f4"),
            gait.HEIGHT: share[:, None].astype("f4"),
        }
        stepped = next(robots.follow(velocity[None]))
        down = np.array([robots.touch(world)[0] for world in range(episodes)])
        error = np.linalg.norm((robots.velocities - velocity)[:, :2], axis=1)
        gap = np.abs(robots.qpos[:, robots.start + 2] - share * robot.info.height)
        settled = stepped & _is_settled(robots, COMMAND_S)
        rows.append((stepped, settled, kind, down, error, gap))
    stepped, settled, kind, down, error, gap = map(np.array, zip(*rows, strict=True))
    figures = {}
    for index, name in enumerate(names):
        offsets = gait_offsets(name, [foot.body for foot in robot.info.feet], robot.footprint)
        shown = agreement(down[stepped & (kind == index)], offsets)
        figures[name], figures[f"{name}_alternate"] = shown
    spans = down.reshape(shape[1], -1, *down.shape[1:])  # (command, step, episode, foot)
    # The strongest frequency of the contacts, since a foot that bounces lands twice in a stride.
    power = np.abs(np.fft.rfft(spans - spans.mean(axis=1, keepdims=True), 4096, axis=1)).sum(axis=3)
    made = np.fft.rfftfreq(4096, export.control_dt)[power.argmax(axis=1)] * robot.info.gait_period
    figures |= {
        "velocity_error": error[stepped].mean(),
        "height_error": gap[settled].mean() if settled.any() else np.nan,
        "rate_error": np.abs(made.T / rates - 1)[robots.running].mean()
        if robots.running.any()
        else np.nan,
        "falls": robots.falls,
    }
    agreed = ", ".join(
        f"{name} {figures[name]:.0%} ({figures[f'{name}_alternate']:.0%})"
        for name in names
        if figures[name] >= 0
    )
    summary = (
        f"feet agree (alternate): {agreed}\n"
        f"height_error {100 * figures['height_error']:.1f} cm, rate_error "
        f"{figures['rate_error']:.1%}, velocity_error {figures['velocity_error']:.3f} m/s, falls "
        f"{robots.falls} of {episodes}"
    )
    problems = [p for name in names for p in verdict.of_gait(name, figures[name], min_agreement)]
    return Outcome(figures, summary, problems)


def sprint(
    export: Export,
    episodes: int,
    speed: float,
    max_error: float = 0.2,
    max_fall_share: float = 1 / 16,
) -> Outcome:
    """Test that the robot speeds up to `speed` m/s within 3 s, holds it for 5 s, and stops in 4 s.

    The motors have the torque-speed limit of the task's event, if there is one. Each episode begins
    its run and its stop at another phase of the gait. Gives the mean forward speed and velocity
    error in m/s while it holds, the falls, and the highest speed at the end.
    """
    robots, robot = Walkers(export.on_level_ground, episodes), export.robot
    events = [e for e in export.task.events["step"] if e.function is torque_speed_limit]
    no_load = events[0].config.params["no_load_speed"] if events else np.inf
    robots.models = [copy.copy(robots.model) for _ in range(episodes)]
    limits = robots.model.actuator_forcerange[robot.actuator_ids]
    start, stop = np.random.default_rng(0).uniform(0, robot.info.gait_period, (2, episodes))
    stop, errors, speeds = start + stop + RUN_UP_S + RUN_S, [], []
    for time in np.arange(0, stop.max() + STOP_S, export.control_dt):
        for model, rates in zip(robots.models, robots.qvel[:, robot.dof_ids], strict=True):
            left = available_torque(robot, rates, no_load)
            model.actuator_forcerange[robot.actuator_ids] = limits * left
        command = np.outer((time >= start) & (time < stop), [speed, 0, 0])
        holding = next(robots.follow(command[None])) & (time >= start + RUN_UP_S) & (time < stop)
        errors += np.linalg.norm((robots.velocities - command)[holding, :2], axis=1).tolist()
        speeds += robots.velocities[holding, 0].tolist()
    ends = np.linalg.norm(robots.velocities[robots.running, :2], axis=1)
    figures = {
        "speed": np.mean(speeds or [0]),
        "velocity_error": np.mean(errors or [speed]),
        "falls": robots.falls,
        "end_speed": ends.max(initial=0),
    }
    summary = (
        "told {told:g} m/s: speed {speed:.2f}, velocity_error {velocity_error:.3f} m/s; falls "
        "{falls} of {episodes}; at most {end_speed:.2f} m/s after the stop"
    ).format(**figures, told=speed, episodes=episodes)
    problems = []
    if robots.falls > max_fall_share * episodes:
        finding = f"The robot falls in {robots.falls} of {episodes} sprints."
        problems.append(Problem("falls", finding, f"{LONGER}.", robots.falls > episodes / 2))
    if figures["velocity_error"] > max_error:
        finding = f"Told to run at {speed:g} m/s, the robot reaches {figures['speed']:.2f}."
        problems.append(Problem("lags", finding, verdict.AGAINST_LAG, figures["speed"] < speed / 2))
    return Outcome(figures, summary, problems)


def carry(export: Export, episodes: int, max_error: float = 0.05) -> Outcome:
    """Test walking on command while the tool follows the targets that the task draws.

    Gives the falls and the mean errors of the velocity in m/s, and of the tool in m: over whole
    episodes, and from 1 s after each new target.
    """
    robots = Walkers(export.on_level_ground, episodes)
    every_s = export.task.commands[arm.TARGET].config.every_s or SECONDS
    commands, rows = random_velocities(export, episodes, np.random.default_rng(0)), []
    for command, stepped in zip(commands, robots.follow(commands), strict=False):
        error = np.linalg.norm((robots.velocities - command)[:, :2], axis=1)
        settled = stepped & _is_settled(robots, every_s)
        rows.append((stepped, settled, error, robots.measure(arm.tool_error)))
    stepped, settled, error, gap = map(np.array, zip(*rows, strict=True))
    figures = {
        "velocity_error": error[stepped].mean(),
        "tool_error": gap[stepped].mean(),
        "settled_tool_error": gap[settled if settled.any() else stepped].mean(),
        "falls": robots.falls,
    }
    summary = (
        f"velocity_error {figures['velocity_error']:.3f} m/s; tool_error "
        f"{100 * figures['tool_error']:.1f} cm, and {100 * figures['settled_tool_error']:.1f} cm "
        f"from {SETTLE_S} s after a new target; falls {robots.falls} of {episodes}"
    )
    finding = f"The tool stays {100 * figures['settled_tool_error']:.0f} cm from its target."
    advice = f"{LONGER}, or raise the weights of the rewards tool and tool_error."
    misses = figures["settled_tool_error"] > max_error
    return Outcome(figures, summary, [Problem("misses", finding, advice, False)] if misses else [])
