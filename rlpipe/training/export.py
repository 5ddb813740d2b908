"""The export: a policy and its scene, for numpy, mujoco and onnxruntime alone."""

import contextlib
import functools
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import actuation
from rlpipe.env.env import Env
from rlpipe.errors import RunFailed, UserError
from rlpipe.ppo.policy import Networks, Policy
from rlpipe.robots import store
from rlpipe.runs.exports import install_export
from rlpipe.runs.files import write_json
from rlpipe.runs.provenance import versions

FORMAT = 1
TOLERANCE = 1e-5


def deployed(env: Env, networks: Networks, policy: Policy, *inputs: jax.Array) -> list[jax.Array]:
    """One step on the robot. The carry holds the network's own, then each term's past frames."""
    carry = inputs[-1] if carry_size(env, networks) else jnp.zeros((1, 0))
    start, rows, pasts = networks.carry_size, [], []
    for (name, term), frame in zip(env.actor_terms.items(), inputs, strict=False):
        if term.config.history > 1:
            end = start + env.actor_sizes[name] - env.sizes[name]
            frame, start = jnp.concatenate([carry[:, start:end], frame], axis=1), end
            pasts.append(frame[:, env.sizes[name] :])
        rows.append(frame)
    own = carry[:, : networks.carry_size]
    own, mean = networks.act(policy, own, jnp.concatenate(rows, axis=1))
    action, robot = jnp.clip(mean, -env.task.action_clip, env.task.action_clip), env.scene.robots[0]
    home = env.scene.model.key("home").ctrl.astype(np.float32)
    ctrl = home + actuation.spread(robot, action * actuation.action_scale(robot))
    carried = [own] * bool(networks.carry_size) + pasts
    return [action, ctrl, *([jnp.concatenate(carried, axis=1)] if carried else [])]


def carry_size(env: Env, networks: Networks) -> int:
    return networks.carry_size + sum(n - env.sizes[name] for name, n in env.actor_sizes.items())


def export(
    env: Env, networks: Networks, policy: Policy, step: int, model: Path, folder: Path
) -> float:
    """Write the export. Returns the largest gap between its outputs and the trained policy's."""
    from rlpipe.training.to_onnx import to_onnx

    inputs, outputs = {name: env.sizes[name] for name in env.actor_terms}, ["action", "ctrl"]
    if taken := {"action", "ctrl", "carry", "next_carry"} & set(inputs):
        raise UserError(f"The export reserves the name '{taken.pop()}'. Rename that observation.")
    if carry_size(env, networks):
        inputs["carry"] = carry_size(env, networks)
        outputs.append("next_carry")
    function = functools.partial(deployed, env, networks, policy)
    graph = to_onnx(function, inputs, outputs).SerializeToString()
    gap = _largest_gap(graph, function, _typical_inputs(env, policy, inputs))
    if not gap <= TOLERANCE:
        raise RunFailed(
            f"The ONNX policy is {gap:.1e} away from the trained one, so it is not exported."
        )
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(model, draft, ignore=shutil.ignore_patterns(store.DESCRIPTION))
    (draft / "policy.onnx").write_bytes(graph)
    write_json(draft / "policy.json", _description(env) | {"inputs": inputs, "step": step})
    if kept := install_export(draft, folder):
        with contextlib.suppress(OSError):  # a closed terminal must not end the run
            print(f"The export before this one is kept in {kept}.", flush=True)
    return gap


def _description(env: Env) -> dict[str, Any]:
    robot, model = env.scene.robots[0], env.scene.model
    about, servos = robot.about, robot.actuator_ids
    gait = {"gait_period": about.gait_period, "feet": [foot.body for foot in about.feet]}
    return {
        "format": FORMAT,
        "task": env.task.name,
        "joints": robot.joints,
        "actuators": about.actuators,
        "default_pose": robot.default_pose.tolist(),
        "control_dt": env.task.control_dt,
        "kp": (0 - model.actuator_biasprm[servos, 1]).tolist(),
        "kd": (0 - model.actuator_biasprm[servos, 2]).tolist(),
        "action_scale": about.action_scale,
        "base": about.base,
        **(gait if about.feet else {}),
        **({"end_effector": {"body": about.hand, "offset": about.tip}} if about.hand else {}),
        "versions": versions(),
    }


def _typical_inputs(
    env: Env, policy: Policy, inputs: dict[str, int]
) -> list[dict[str, np.ndarray]]:
    """Raw observations, spread as in training."""
    normalizer, rng = policy.normalizer, np.random.default_rng(0)
    ends = np.cumsum(list(env.actor_sizes.values()))
    feeds = []
    for draw in rng.uniform(-1.5, 1.5, (32, ends[-1])):
        raw = (normalizer.origin + normalizer.mean + np.sqrt(normalizer.var) * draw).astype(
            np.float32
        )
        frames = dict(zip(env.actor_sizes, np.split(raw[None], ends[:-1], axis=1), strict=True))
        feed = {name: values[:, -env.sizes[name] :] for name, values in frames.items()}
        if "carry" in inputs:
            pasts = np.hstack([values[:, : -env.sizes[name]] for name, values in frames.items()])
            own = rng.uniform(-0.5, 0.5, (1, inputs["carry"] - pasts.size))
            feed["carry"] = np.hstack([own, pasts], dtype=np.float32)
        feeds.append(feed)
    return feeds


def _largest_gap(graph: bytes, function: Any, feeds: list[dict[str, np.ndarray]]) -> float:
    """Absolute for outputs up to one, and relative beyond."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    trained, gaps = jax.jit(function), []
    with jax.default_matmul_precision("highest"):
        for feed in feeds:
            ours, theirs = np.hstack(trained(*feed.values())), np.hstack(session.run(None, feed))
            gaps.append(np.abs(ours - theirs) / np.maximum(1, np.abs(ours)))
    return float(np.max(gaps))
