"""The test of getting up in plain MuJoCo. docs/results.md defines it."""

import mujoco
import numpy as np

from rlpipe.evaluate.plain import Export, LeftOut
from rlpipe.evaluate.task_tests import Outcome, too_few_successes
from rlpipe.tasks.getup import stands
from rlpipe.tasks.walking.tests import Walkers

DROP_S, UP_S, END_S = 1.5, 4, 8  # a drop's duration; the robot must stand from UP_S to END_S
MOST_DROPS = 50  # tries per episode to make the robot land lying down
ADVICE = "train longer (total_steps), or see in `rlpipe play` where the robot gets stuck."


def getup(export: Export, episodes: int, enough: float = 0.9) -> Outcome:
    """Test that a robot which lies on the ground stands from 4 s until 8 s.

    Gives the share of successes, and their median time in s until the robot stands for good.
    """
    robots, rng = Walkers(export, episodes), np.random.default_rng(1)
    for world in range(episodes):
        _drop(robots, world, rng)
    last_down = np.zeros(episodes)
    while robots.running.any() and robots.steps < round(END_S / export.control_dt):
        robots.step()
        last_down[robots.running & ~robots.measure(stands)] = robots.steps * export.control_dt
        robots.running &= (last_down < UP_S) & ~robots.diverged  # MuJoCo would reset it, upright
    success, up_s = robots.running.mean(), np.median(last_down[robots.running].tolist() or [0])
    summary = f"success {success:.0%} of {episodes}"
    summary += f", standing after {up_s:.2f} s" if success else ""
    problems = too_few_successes(success, "gets the robot up", ADVICE, enough)
    return Outcome({"success": success, "up_s": up_s}, summary, problems)


def _drop(robots: Walkers, world: int, rng: np.random.Generator) -> None:
    """Drop a robot from twice its height, in a random orientation and pose, until it lies."""
    model, data, robot = robots.model, robots.data[world], robots.export.robot
    for _ in range(MOST_DROPS):
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
        data.qpos[robots.start :][2:7] = 2 * robots.standing, *rng.normal(size=4)
        mujoco.mj_normalizeQuat(model, data.qpos)
        data.ctrl[robot.actuator_ids] = rng.uniform(*model.jnt_range[robot.joint_ids].T)
        mujoco.mj_step(model, data, round(DROP_S / model.opt.timestep))
        if robots.fallen[world]:
            return
    raise LeftOut("the robot lands on its feet from every drop")
