"""The test of imitation in plain MuJoCo. docs/results.md defines it."""

import jax
import numpy as np

from rlpipe.env.playback import ClipCommand
from rlpipe.env.state import State
from rlpipe.evaluate.plain import Export, LeftOut, Worlds
from rlpipe.evaluate.task_tests import Outcome, too_few_successes
from rlpipe.tasks.imitation import astray, body_error

OFFSET, SPEED = 0.02, 0.1  # initial noise: rad of each joint; m/s and rad/s of the base
PATH_EVERY_S = 0.5  # the path is measured between places this far apart, to leave out the sway
SHORTEST_PATH_M = 0.1
MOST_EPISODES = 256  # of all clips together, unless there are more clips
ADVICE = (
    "train longer (total_steps). eval_clip.png shows where in the clip it fails, and "
    "`rlpipe check` whether the robot can follow the clip at all."
)


def imitate(export: Export, episodes: int, enough: float = 0.9) -> Outcome:
    """Play each clip `episodes` times, from near its first frame.

    An episode fails when the base is off by a third of its standing height, or tilted by 0.8 rad
    from the clip's. Gives the share that reach the end, the mean `body_error` in mm, and for a
    clip that travels, the distance covered as a share of the clip's. Several clips are also
    scored apart, as `success/NAME` and `error_mm/NAME`, and each has to reach `enough`.
    """
    clip, robot, commands = export.task.scene.clip, export.robot, export.task.commands
    playing = [name for name, term in commands.items() if term.function is ClipCommand]
    if not (clip and playing):
        raise LeftOut("it needs task.clip and a ClipCommand")
    each = min(episodes, max(1, MOST_EPISODES // len(clip.length)))
    files = np.repeat(np.arange(len(clip.length)), each)
    first, steps = clip.first[files], clip.length[files] - 1
    robots, rng = Worlds(export, len(files)), np.random.default_rng(0)
    robots.command_memory[playing[0]] = {"clip_start": first, "clip_end": first + steps}
    for data, row in zip(robots.data, first, strict=True):
        data.qpos[:], data.qvel[:] = clip.qpos[row], clip.qvel[row]
        data.qpos[robot.qpos_ids] += rng.uniform(-OFFSET, OFFSET, len(robot.joints))
        if robot.info.feet:
            data.qpos[robot.root[0] + 2] += max(0, -clip.clearance[row])
            data.qvel[robot.root[1] :][:6] += rng.uniform(-SPEED, SPEED, 6)
    failed, errors, poses = np.zeros(len(files), bool), [], [robots.qpos]
    while robots.running.any():
        robots.step()
        error, fallen = robots.measure(_error_and_fall)
        errors.append(np.where(robots.running, 1e3 * error, np.nan))
        poses.append(robots.qpos)
        failed |= robots.running & (fallen | robots.diverged)
        robots.running &= ~failed & (robots.steps < steps)
    figures = {"success": 1 - failed.mean(), "error_mm": np.nanmean(errors)}
    summary = (
        f"success {figures['success']:.0%} of {len(files)}, error {figures['error_mm']:.0f} mm"
    )
    if robot.info.feet:
        stride, xy = max(1, round(PATH_EVERY_S / export.control_dt)), robot.root[0] + np.arange(2)
        paths, played = np.array(poses)[..., xy].swapaxes(0, 1), zip(first, steps + 1, strict=True)
        wanted = sum(_length(clip.qpos[row:][:count:stride, xy]) for row, count in played)
        covered = sum(_length(path[: n + 1 : stride]) for path, n in zip(paths, steps, strict=True))
        if wanted > SHORTEST_PATH_M * len(files):
            figures["path"] = covered / wanted
            summary += f", {figures['path']:.0%} of the clip's path"
    problems = []
    for index, name in enumerate(clip.names):
        success = 1 - failed[files == index].mean()
        problems += too_few_successes(success, f"reaches the end of {name}", ADVICE, enough)
        if len(clip.names) > 1:
            error = np.nanmean(np.array(errors)[:, files == index])
            figures |= {f"success/{name}": success, f"error_mm/{name}": error}
            summary += f"\n  {name}: success {success:.0%} of {each}, error {error:.0f} mm"
    return Outcome(figures | {"episodes": len(files)}, summary, problems)


def _error_and_fall(state: State) -> tuple[jax.Array, jax.Array]:
    return body_error(state), astray(state, height=1 / 3, angle=0.8, bodies=np.inf)


def _length(places: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(places, axis=0), axis=1).sum())
