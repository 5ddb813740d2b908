"""The export: a policy and its scene, for numpy, mujoco and onnxruntime alone."""

import contextlib
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import actuation, observations
from rlpipe.env.protocol import Input, TrainingEnv
from rlpipe.env.task_env import TaskEnv
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.runs.exports import install_export
from rlpipe.runs.files import write_json
from rlpipe.runs.provenance import versions
from rlpipe.scene import store
from rlpipe.scene.drives import set_drives

FORMAT = 1
TOLERANCE = 1e-5
READINGS = "joint_pos"


def deployed(
    env: TrainingEnv, policy: Policy, names: Sequence[str], *inputs: jax.Array
) -> list[jax.Array]:
    """One step on the robot. The carry holds the network's own, then each term's past frames."""
    given, own_size = dict(zip(names, inputs, strict=True)), policy.algorithm.carry_size
    carry = given.get("carry", jnp.zeros((1, 0)))
    start, rows, pasts, group = own_size, [], [], policy.algorithm.actor_group
    for name, size, frames in _terms(policy):
        frame = given[name]
        if (
            isinstance(env, TaskEnv)
            and env.task.groups[group][name].function is observations.joint_pos
        ):
            frame = observations.without_wheels(env.scene.robots[0], frame)
        if frames > 1:
            end = start + size * (frames - 1)
            frame, start = jnp.concatenate([carry[:, start:end], frame], axis=1), end
            pasts.append(frame[:, size:])
        rows.append(frame)
    obs = jnp.concatenate(rows, axis=1)
    mean, own = policy.algorithm.apply(policy.weights, carry[:, :own_size], obs)
    outputs = [action := jnp.clip(mean, -policy.action_clip, policy.action_clip)]
    if isinstance(env, TaskEnv):
        robot, home = env.scene.robots[0], env.scene.model.key("home").ctrl.astype(np.float32)
        readings = given.get(READINGS, jnp.zeros((1, len(robot.joints))))
        offsets = actuation.offsets(robot, env.task.actions[0], action.ravel(), readings.ravel())
        outputs.append(home + offsets.reshape(1, -1))
    carried = [own] * bool(own_size) + pasts
    return [*outputs, *([jnp.concatenate(carried, axis=1)] if carried else [])]


def export(env: TrainingEnv, policy: Policy, step: int, model: Path, folder: Path) -> float:
    """Write the export. Returns the largest gap between its outputs and the trained policy's."""
    from rlpipe.export.to_onnx import to_onnx

    env, terms = env.unwrapped, _terms(policy)
    inputs, outputs = {name: size for name, size, _ in terms}, ["action"]
    if taken := {"action", "ctrl", "carry", "next_carry"} & set(inputs):
        raise UserError(f"The export reserves the name '{taken.pop()}'. Rename that observation.")
    if isinstance(env, TaskEnv):
        outputs.append("ctrl")
        inputs |= _readings(env, policy.algorithm.actor_group)
    if carry := policy.algorithm.carry_size + sum(size * (n - 1) for _, size, n in terms):
        inputs["carry"] = carry
        outputs.append("next_carry")
    function = functools.partial(deployed, env, policy, list(inputs))
    graph = to_onnx(function, inputs, outputs).SerializeToString()
    gap = _largest_gap(graph, function, _typical_inputs(policy, inputs))
    if not gap <= TOLERANCE:
        raise RunFailed(
            f"The ONNX policy is {gap:.1e} away from the trained one, so it is not exported."
        )
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    _write_scene(env, model, draft)
    (draft / "policy.onnx").write_bytes(graph)
    write_json(draft / "policy.json", _description(env) | {"inputs": inputs, "step": step})
    if kept := install_export(draft, folder):
        with contextlib.suppress(OSError):  # a closed terminal must not end the run
            print(f"The export before this one is kept in {kept}.", flush=True)
    return gap


def _terms(policy: Policy) -> Sequence[Input]:
    return policy.algorithm.spec.groups[policy.algorithm.actor_group]


def _readings(env: TaskEnv, group: str) -> dict[str, int]:
    """The joints' positions are an input if an action term reads them, observed or not."""
    robot, size = env.scene.robots[0], len(env.scene.robots[0].joints)
    controls = functools.partial(actuation.offsets, robot, env.task.actions[0])
    program = jax.make_jaxpr(controls)(jnp.zeros(env.action_size), jnp.zeros(size)).jaxpr
    if not any(var is program.invars[1] for line in program.eqns for var in line.invars):
        return {}
    term = env.task.groups[group].get(READINGS)
    if term and term.function is not observations.joint_pos:
        raise UserError(f"The actions need the input '{READINGS}'. Rename {term.key}.")
    return {READINGS: size}


def _write_scene(env: TrainingEnv, model: Path, folder: Path) -> None:
    if not isinstance(env, TaskEnv):
        folder.mkdir()
    elif drives := actuation.drives(env.task.actions):
        spec = store.load_movable(model)
        set_drives(spec, spec.compile(), drives)
        store.save(spec, store.load_description(model), folder)
        (folder / store.DESCRIPTION).unlink()
    else:
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns(store.DESCRIPTION))


def _description(env: TrainingEnv) -> dict[str, Any]:
    if not isinstance(env, TaskEnv):
        return {"format": FORMAT, "control_dt": env.control_dt, "versions": versions()}
    robot, model = env.scene.robots[0], env.scene.model
    info, servos = robot.info, robot.actuator_ids
    gait = {"gait_period": info.gait_period, "feet": [foot.body for foot in info.feet]}
    return {
        "format": FORMAT,
        "task": env.task.config.name,
        "joints": robot.joints,
        "actuators": info.actuators,
        "actions": list(env.spec.action_names),
        "default_pose": robot.default_pose.tolist(),
        "control_dt": env.control_dt,
        "kp": (0 - model.actuator_biasprm[servos, 1]).tolist(),
        "kd": (0 - model.actuator_biasprm[servos, 2]).tolist(),
        **({} if env.task.config.actions else {"action_scale": info.action_scale}),
        "base": info.base,
        **({"wheels": info.wheels} if info.wheels else {}),
        **(gait if info.feet else {}),
        **({"end_effector": {"body": info.hand, "offset": info.tip}} if info.hand else {}),
        "versions": versions(),
    }


def _typical_inputs(policy: Policy, inputs: dict[str, int]) -> list[dict[str, np.ndarray]]:
    """Raw observations, spread as in training."""
    terms, rng = _terms(policy), np.random.default_rng(0)
    centre, spread = policy.algorithm.typical_obs(policy.weights)
    ends, feeds = np.cumsum([size * frames for _, size, frames in terms]), []
    for draw in rng.uniform(-1.5, 1.5, (32, ends[-1])):
        parts = list(
            zip(terms, np.split((centre + spread * draw)[None], ends[:-1], axis=1), strict=True)
        )
        feed = {term.name: values[:, -term.size :] for term, values in parts}
        pasts = np.hstack([values[:, : -term.size] for term, values in parts])
        own = rng.uniform(-0.5, 0.5, (1, policy.algorithm.carry_size))
        feed["carry"] = np.hstack([own, pasts])
        for name in inputs.keys() - feed.keys():
            feed[name] = rng.uniform(-0.5, 0.5, (1, inputs[name]))
        feeds.append({name: feed[name].astype(np.float32) for name in inputs})
    return feeds


def _largest_gap(graph: bytes, function: Any, feeds: list[dict[str, np.ndarray]]) -> float:
    """Absolute for outputs up to one, and relative beyond."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case it was imported before rlpipe
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    trained, gaps = jax.jit(function), []
    with jax.default_matmul_precision("highest"):
        for feed in feeds:
            ours, theirs = np.hstack(trained(*feed.values())), np.hstack(session.run(None, feed))
            gaps.append(np.abs(ours - theirs) / np.maximum(1, np.abs(ours)))
    return float(np.max(gaps))
