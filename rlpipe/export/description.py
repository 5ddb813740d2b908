"""policy.json: what a control loop must know besides the ONNX file."""

import inspect
from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

from rlpipe.config.sections.task import Task
from rlpipe.env.task import actuation
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.commands import limits_of
from rlpipe.evaluate.policies import Policy
from rlpipe.export.joint_law import passive_damping
from rlpipe.robots import geometry
from rlpipe.robots.infer.gaits import GAITS, sides_and_ranks
from rlpipe.robots.infer.motors import servo_gains
from rlpipe.scene import store

FORMAT = 1
TABLETOP_KEYS = {"tool_axes", "gripper", "workspace"}


def describe(task: BoundTask) -> dict[str, Any]:
    """The task's part of policy.json, as docs/deploy.md lists it. An absent limit is None."""
    robot, model, config = task.scene.robots[0], task.scene.model, task.config
    info, servos = robot.info, robot.actuator_ids
    rival = task.scene.robots[1].info if config.opponent else None
    acting = task.inner.task if task.inner else task  # the task whose actions drive the motors
    gait = {"gait_period": info.gait_period, "feet": [foot.body for foot in info.feet]}
    gait |= {"foot_phases": [foot.offset for foot in info.feet]}
    gait |= {"height": info.height, "soles": [foot.spheres for foot in info.feet]}
    gait |= {"sides": np.sign(robot.footprint[:, 1]).tolist()} if info.feet else {}
    gait |= {"ranks": sides_and_ranks(robot.footprint)[1].tolist()} if info.feet else {}
    limited = model.jnt_limited[robot.joint_ids, None]
    kp, kd = servo_gains(model, servos)
    return {
        "task": config.name,
        "joints": robot.joints,
        "actuators": info.actuators,
        "actions": task.action_names,
        "default_pose": robot.default_pose.tolist(),
        "control_dt": acting.config.control_dt,
        **({"action_every": task.inner.steps} if task.inner else {}),
        "latency": list(acting.config.actuation.latency),
        "kp": (kp + 0).tolist(),  # no negative zeros
        "kd": (passive_damping(robot)[servos] + kd).round(9).tolist(),
        "gain": model.actuator_gainprm[servos, 0].tolist(),
        "gear": model.actuator_gear[servos, 0].tolist(),
        "passive": {
            "damping": model.dof_damping[robot.dof_ids].tolist(),
            "stiffness": model.jnt_stiffness[robot.joint_ids].tolist(),
            "spring_pose": model.qpos_spring[robot.qpos_ids].tolist(),
            "frictionloss": model.dof_frictionloss[robot.dof_ids].tolist(),
            "armature": model.dof_armature[robot.dof_ids].tolist(),
        },
        **({} if config.actions else {"action_scale": info.action_scale}),
        "joint_ranges": _limits(np.where(limited, model.jnt_range[robot.joint_ids], np.inf)),
        "torque_limits": _limits(robot.effort_limits),
        "ctrl_ranges": _limits(ctrl_limits(acting)),
        "commands": {name: at.stop - at.start for name, at in task.command_columns().items()},
        "command_terms": {
            name: {"function": term.target, "every_s": term.every_s, **term.stored_params}
            for name, term in config.commands.items()
        },
        "episode_s": config.episode_s,
        **(
            {"gaits": GAITS}
            if "gaits" in getattr(config.commands.get("gait"), "stored_params", {})
            else {}
        ),
        **({"opponent": rival.model_dump(include={"joints", "actuators"})} if rival else {}),
        "command_ranges": limits_of(task.commands, task.scene),
        "base": info.base,
        **({"wheels": info.wheels} if info.wheels else {}),
        **(gait if info.feet else {}),
        **({"end_effector": {"body": info.hand, "offset": info.tip}} if info.hand else {}),
        **{key: value for key, value in info.model_dump(include=TABLETOP_KEYS).items() if value},
        **(_objects(model, config) if info.workspace else {}),
        **({"clip": store.CLIP} if task.scene.clip else {}),
        **({"cameras": _cameras(task)} if task.scene.cameras else {}),
        "observations": _parameters(acting) | _parameters(task),
    }


def input_terms(task: BoundTask, policy: Policy, inputs: Iterable[str]) -> dict[str, str]:
    """The function that each input of the graph comes from, apart from the carry."""
    terms = dict(task.groups[policy.algorithm.actor_group])
    if inner := task.inner:
        terms = inner.task.groups[inner.policy.algorithm.actor_group] | terms
    return {  # an input that is no term is read by an action term
        name: terms[name].config.target if name in terms else f"rlpipe.env.observations.{name}"
        for name in inputs
        if name != "carry"
    }


def _cameras(task: BoundTask) -> dict[str, Any]:
    return {
        name: {
            "body": task.scene.model.body(camera.body).name,
            "pos": camera.pos.round(6).tolist(),
            "quat": camera.quat.round(6).tolist(),
            **{key: np.round(value, 6).tolist() for key, value in camera.lens.items()},
            **camera.config.model_dump(include={"rate_hz", "range_m", "latency"}),
        }
        for name, camera in task.scene.cameras.items()
    }


def ctrl_limits(task: BoundTask) -> np.ndarray:
    """The range of ctrl in training (actuators, 2), by the task's clamp or else by MuJoCo's."""
    model = task.scene.model
    if task.config.actuation.clamp:
        return actuation.ctrl_ranges(model)
    return np.where(
        model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, actuation.UNLIMITED
    )


def _objects(model: mujoco.MjModel, task: Task) -> dict[str, Any]:
    """The half extents in m of each entity of `task.scene` that has colliders."""
    bodies = {name: model.body(name).id for name in task.scene}
    solid = {
        n: b for n, b in bodies.items() if geometry.colliders(model, geometry.subtree(model, b))
    }
    sizes = {n: geometry.half_sizes(model, body).round(6).tolist() for n, body in solid.items()}
    return {"half_sizes": sizes}


def _parameters(task: BoundTask) -> dict[str, Any]:
    """The parameters of the observation terms that have any, with their functions' defaults."""
    found = {}
    for name, term in (pair for terms in task.sensed.values() for pair in terms.items()):
        signature = inspect.signature(term.function).parameters.values()
        defaults = {p.name: p.default for p in signature if isinstance(p.default, int | float)}
        found[name] = defaults | term.config.stored_params
    return {name: parameters for name, parameters in found.items() if parameters}


def _limits(values: np.ndarray) -> list[Any]:
    """Limits as lists, with None for infinity, which JSON lacks."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
