"""policy.json: what a control loop must know besides the ONNX file."""

from typing import Any

import numpy as np

from rlpipe.env import actuation
from rlpipe.env.commands import limits_of
from rlpipe.env.protocol import TrainingEnv
from rlpipe.env.task_env import TaskEnv
from rlpipe.runs.provenance import versions

FORMAT = 1


def describe(env: TrainingEnv) -> dict[str, Any]:
    """docs/deploy.md lists the keys. A limit that the model does not set is None."""
    if not isinstance(env, TaskEnv):
        return {"format": FORMAT, "control_dt": env.control_dt, "versions": versions()}
    robot, model, task = env.scene.robots[0], env.scene.model, env.task.config
    info, servos = robot.info, robot.actuator_ids
    gait = {"gait_period": info.gait_period, "feet": [foot.body for foot in info.feet]}
    limited = model.jnt_limited[robot.joint_ids, None]
    return {
        "format": FORMAT,
        "task": task.name,
        "joints": robot.joints,
        "actuators": info.actuators,
        "actions": list(env.spec.action_names),
        "default_pose": robot.default_pose.tolist(),
        "control_dt": env.control_dt,
        "kp": (0 - model.actuator_biasprm[servos, 1]).tolist(),
        "kd": (0 - model.actuator_biasprm[servos, 2]).tolist(),
        **({} if task.actions else {"action_scale": info.action_scale}),
        "joint_ranges": _limits(np.where(limited, model.jnt_range[robot.joint_ids], np.inf)),
        "torque_limits": _limits(robot.effort_limits),
        **({"ctrl_ranges": _limits(actuation.ctrl_ranges(model))} if task.actuation.clamp else {}),
        "command_ranges": limits_of(env.task.commands),
        "base": info.base,
        **({"wheels": info.wheels} if info.wheels else {}),
        **(gait if info.feet else {}),
        **({"end_effector": {"body": info.hand, "offset": info.tip}} if info.hand else {}),
        "versions": versions(),
    }


def _limits(values: np.ndarray) -> list[Any]:
    """JSON has no infinity."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
