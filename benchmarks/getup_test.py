"""Score an exported getup policy in plain MuJoCo. It uses nothing of rlpipe.

    python benchmarks/getup_test.py RUN/export

The robot is dropped from twice its height, with a random orientation and pose, and a drop that ends
on its feet is repeated. It must stand from 4 s after the policy takes over until 8 s: tilted by
under 15 degrees, at 80% of its height or more, and within 0.2 rad (RMS) of its default pose.
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
from walking_test import Walker

EPISODES, DROP_S, UP_S, END_S = 100, 1.5, 4, 8


def drop(robot: Walker, rng: np.random.Generator) -> None:
    """Leave the robot lying."""
    model, data = robot.model, robot.data
    joints = [model.joint(name).id for name in robot.info["joints"]]
    actuators = [model.actuator(name).id for name in robot.info["actuators"]]
    while True:
        robot.reset()
        data.qpos[2:7] = 2 * robot.standing, *rng.normal(size=4)
        mujoco.mj_normalizeQuat(model, data.qpos)
        data.ctrl[actuators] = rng.uniform(*model.jnt_range[joints].T)
        mujoco.mj_step(model, data, round(DROP_S / model.opt.timestep))
        if robot.fallen():
            return


def stands(robot: Walker) -> bool:
    seen = robot.observe()
    level = -seen["projected_gravity"][2] > np.cos(np.radians(15))
    posed = np.sqrt(np.mean(seen["joint_pos"] ** 2)) < 0.2
    return bool(level and posed and robot.data.qpos[2] > 0.8 * robot.standing)


def getup_test(export: Path) -> dict[str, float]:
    """The share of successes, and their median time in s until the robot stands for good."""
    robot, rng, times = Walker(export), np.random.default_rng(1), []
    for _ in range(EPISODES):
        drop(robot, rng)
        last_down = 0.0
        for step in range(1, round(END_S / robot.info["control_dt"]) + 1):
            robot.step(np.zeros(0))
            last_down = last_down if stands(robot) else step * robot.info["control_dt"]
        diverged = robot.data.warning.number.any()  # MuJoCo then resets it, upright
        times += [last_down] * (last_down < UP_S and not diverged)
    return {"success": len(times) / EPISODES, "up_s": round(float(np.median(times or [0])), 2)}


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print(folder, json.dumps(getup_test(Path(folder))))
