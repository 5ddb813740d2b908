"""The export: a policy and its scene, for numpy, mujoco and onnxruntime alone."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import observations
from rlpipe.env.protocol import Input, TrainingEnv
from rlpipe.env.task import actuation, sensing
from rlpipe.env.task.env import TaskEnv
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.export import unitree
from rlpipe.export.description import describe
from rlpipe.export.motor_map import MotorMap, Motors, known_map
from rlpipe.export.portable import make_portable
from rlpipe.learn.hooks import hooks_of
from rlpipe.robots.drives import set_drives
from rlpipe.robots.infer.motors import check_motor_order
from rlpipe.runs.exports import SETTINGS, SINGLE_INPUT, install_export
from rlpipe.runs.files import write_json
from rlpipe.scene import store

TOLERANCE = 1e-5


def deployed(
    env: TrainingEnv, policy: Policy, names: Sequence[str], *inputs: jax.Array
) -> list[jax.Array]:
    """One step on the robot. The carry holds the network's own, then each term's past frames."""
    given, own_size = dict(zip(names, inputs, strict=True)), policy.algorithm.carry_size
    carry = given.get("carry", jnp.zeros((1, 0)))
    start, rows, pasts, group = own_size, [], [], policy.algorithm.actor_group
    for name, size, frames in _terms(policy):
        frame = given[name]
        if isinstance(env, TaskEnv):
            terms = env.task.groups[group]
            if terms[name].function is observations.joint_pos:
                frame = observations.without_wheels(env.scene.robots[0], frame)
            frame = sensing.gated(frame, sensing.gates_of(terms[name], terms), given)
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
        read = (given.get(name, jnp.zeros(size)).ravel() for name, size in _readable(env).items())
        ctrl = home + actuation.offsets(robot, env.task.actions[0], action.ravel(), *read)
        ctrl = actuation.clamped(ctrl, robot.model) if env.task.config.actuation.clamp else ctrl
        outputs.append(ctrl.reshape(1, -1))
    carried = [own] * bool(own_size) + pasts
    return [*outputs, *([jnp.concatenate(carried, axis=1)] if carried else [])]


def export(
    env: TrainingEnv,
    policy: Policy,
    step: int,
    model: Path,
    folder: Path,
    motors: Motors | None = None,
) -> float:
    """Write the export. Returns the largest gap between its outputs and the trained policy's.

    `motors` is the config's `export.motors`.
    """
    # Only a CPU multiplies in float32 whatever precision the networks ask for, as ONNX does.
    cpu = jax.local_devices(backend="cpu")[0]
    policy = dataclasses.replace(
        policy, weights=jax.device_put(jax.device_get(policy.weights), cpu)
    )
    with jax.default_device(cpu), jax.enable_x64(False):
        return _export(env.unwrapped, policy, step, model, folder, motors)


def _export(
    env: TrainingEnv, policy: Policy, step: int, model: Path, folder: Path, motors: Motors | None
) -> float:
    if motors and isinstance(env, TaskEnv):
        check_motor_order(env.scene.model, motors)
    terms = _terms(policy)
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
    graph, gap = _checked_graph(function, inputs, outputs, _typical_inputs(policy, inputs))
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    _write_scene(env, model, draft)
    (draft / "policy.onnx").write_bytes(graph)
    write_json(draft / "policy.json", describe(env) | {"inputs": inputs, "step": step})
    if isinstance(env, TaskEnv):
        if not make_portable(draft / store.SCENE):
            _say("scene.xml needs a MuJoCo newer than 3.3: its actuators or bodies depend on one.")
        _write_for_unitree(env, policy, motors, draft)
    if kept := install_export(draft, folder):
        _say(f"The export before this one is kept in {kept}.")
    return gap


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not end the run
        print(text, flush=True)


def _checked_graph(
    function: Any, inputs: dict[str, int], outputs: list[str], feeds: list[dict[str, np.ndarray]]
) -> tuple[bytes, float]:
    from rlpipe.export.to_onnx import to_onnx

    graph = to_onnx(function, inputs, outputs).SerializeToString()
    if not (gap := _largest_gap(graph, function, feeds)) <= TOLERANCE:
        raise RunFailed(
            f"The ONNX policy is {gap:.1e} away from the trained one, so it is not exported."
        )
    return graph, gap


def _write_for_unitree(env: TaskEnv, policy: Policy, motors: Motors | None, folder: Path) -> None:
    """For a walking policy that needs only what those robots measure."""
    robot = env.scene.robots[0]
    if not (robot.info.feet or motors):
        return
    if obstacle := unitree.obstacle(env, policy):
        if env.task.config.withheld or motors:  # it was meant for a robot
            _say(f"There is no {SETTINGS} for Unitree's controller: {obstacle}.")
        return
    given = MotorMap(motors, "export.motors lists them") if motors else None
    if not (motor_map := given or known_map(robot.model, robot.base)):
        _say(f"There is no {SETTINGS} for Unitree's controller: {unitree.HOW_TO_MAP}")
        return
    controller = unitree.Controller(env, policy, motor_map)
    draws = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 1, controller.obs_size))
    feeds = [{"obs": obs} for obs in draws.astype(np.float32)]
    graph, _ = _checked_graph(controller.act, {"obs": controller.obs_size}, ["actions"], feeds)
    (folder / SINGLE_INPUT).write_bytes(graph)
    (folder / SETTINGS).write_text(controller.settings(), encoding="utf-8")


def _terms(policy: Policy) -> Sequence[Input]:
    return policy.algorithm.spec.groups[policy.algorithm.actor_group]


def _readable(env: TaskEnv) -> dict[str, int]:
    """The observations that an action term may read, and their sizes."""
    return {"joint_pos": len(env.scene.robots[0].joints), "command": env.task.command_size}


def _readings(env: TaskEnv, group: str) -> dict[str, int]:
    """Each of those is an input if an action term does read it, observed or not."""
    controls = functools.partial(actuation.offsets, env.scene.robots[0], env.task.actions[0])
    sizes = _readable(env)
    program = jax.make_jaxpr(controls)(*map(jnp.zeros, (env.action_size, *sizes.values()))).jaxpr
    used = [var for line in program.eqns for var in line.invars]
    pairs = zip(sizes, program.invars[1:], strict=True)
    read = [name for name, given in pairs if any(var is given for var in used)]
    for name in read:
        term = env.task.groups[group].get(name)
        if term and term.function is not getattr(observations, name):
            raise UserError(f"The actions need the input '{name}'. Rename {term.key}.")
    return {name: sizes[name] for name in read}


def _write_scene(env: TrainingEnv, model: Path, folder: Path) -> None:
    if not isinstance(env, TaskEnv):
        folder.mkdir()
    elif drives := actuation.drives(env.task.actions):
        spec = store.load_movable(model)
        set_drives(spec, spec.compile(), drives)
        store.save(spec, store.load_description(model), folder, env.scene.clip)
        (folder / store.DESCRIPTION).unlink()
    else:
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns(store.DESCRIPTION))


def _typical_inputs(policy: Policy, inputs: dict[str, int]) -> list[dict[str, np.ndarray]]:
    """Raw observations, spread as in training."""
    terms, rng = _terms(policy), np.random.default_rng(0)
    centre, spread = hooks_of(policy.algorithm).typical_obs(policy.weights)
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
    for feed in feeds:
        ours, theirs = np.hstack(trained(*feed.values())), np.hstack(session.run(None, feed))
        gaps.append(np.abs(ours - theirs) / np.maximum(1, np.abs(ours)))
    return float(np.max(gaps))
