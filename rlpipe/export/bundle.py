"""The export folder: a policy and its scene, which need only numpy, mujoco and onnxruntime."""

import dataclasses
import logging
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlpipe.env.task import actuation
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.training_env import TrainingEnv
from rlpipe.evaluate.policies import Policy
from rlpipe.export import play, unitree
from rlpipe.export.description import FORMAT, describe, input_terms
from rlpipe.export.graph import CheckedGraph, checked_graph, policy_graph, task_graph
from rlpipe.export.motor_map import MotorMap, Motors, known_map
from rlpipe.export.portable import make_portable
from rlpipe.export.readme import write_readme
from rlpipe.learn.hooks import hooks_of
from rlpipe.robots.drives import set_drives
from rlpipe.robots.infer.motors import check_motor_order
from rlpipe.runs.exports import SETTINGS, SINGLE_INPUT, install_export
from rlpipe.runs.files import write_json
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance.versions import versions
from rlpipe.scene import store
from rlpipe.scene.cameras import add_sensors

log = logging.getLogger(__name__)


def export(
    env: TrainingEnv,
    policy: Policy,
    step: int,
    model: Path,
    folder: Path,
    motors: Motors | None = None,
    run: RunFolder | None = None,
) -> float:
    """Export a policy to `folder`, and keep any earlier export. `motors` is `export.motors`.

    The README has the scores and commands of the `run`. Returns the largest difference between the
    outputs of the ONNX file and of the trained policy.
    """
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    gap, notes = write_export(env, policy, step, model, draft, motors)
    write_readme(draft, run)
    for note in notes:
        log.info(note)
    if kept := install_export(draft, folder):
        log.info(f"The export before this one is kept in {kept}.")
    return gap


def write_export(
    env: TrainingEnv, policy: Policy, step: int, model: Path, folder: Path, motors: Motors | None
) -> tuple[float, list[str]]:
    """Write an export into a new folder. Returns the ONNX file's error, and notes for the user."""
    # Only a CPU multiplies in float32 whatever precision the networks ask for, as ONNX does.
    cpu = jax.local_devices(backend="cpu")[0]
    weights = jax.device_put(jax.device_get(policy.weights), cpu)
    policy = dataclasses.replace(policy, weights=weights)
    with jax.default_device(cpu), jax.enable_x64(False):
        if env.task:
            return _write_with_scene(env.task, policy, step, model, folder, motors)
        graph = policy_graph(policy)
        _write_policy(graph, {"control_dt": env.control_dt}, step, folder)
        return graph.gap, []


def _write_with_scene(
    task: BoundTask, policy: Policy, step: int, model: Path, folder: Path, motors: Motors | None
) -> tuple[float, list[str]]:
    if motors:
        check_motor_order(task.scene.model, motors)
    graph, notes = task_graph(task, policy), []
    _write_scene(task, model, folder)
    about = describe(task) | {"terms": input_terms(task, policy, graph.inputs)}
    _write_policy(graph, about | _input_statistics(policy), step, folder)
    (folder / "play.py").write_text(play.script(play.player_for(about)), encoding="utf-8")
    if task.scene.cameras or not make_portable(folder / store.SCENE):
        parts = "cameras" if task.scene.cameras else "actuators or bodies"
        notes.append(f"scene.xml needs a MuJoCo newer than 3.3: its {parts} depend on one.")
    if reason := _write_for_unitree(task, policy, motors, folder):
        notes.append(f"There is no {SETTINGS} for Unitree's controller: {reason}")
    return graph.gap, notes


def _input_statistics(policy: Policy) -> dict[str, Any]:
    """The mean and standard deviation in training of each input, if the policy has kept them."""
    algorithm = policy.algorithm
    if not (seen := hooks_of(algorithm).seen_obs(policy.weights)):
        return {}
    found, end = {}, 0
    for name, size, frames in algorithm.spec.vectors(algorithm.actor_group):
        end += size * frames
        mean, std = (np.round(part[end - size : end].astype(float), 5).tolist() for part in seen)
        found[name] = {"mean": mean, "std": std}
    return {"input_statistics": found}


def _write_policy(graph: CheckedGraph, about: dict[str, Any], step: int, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "policy.onnx").write_bytes(graph.onnx)
    about = {"format": FORMAT, **about, "versions": versions()}
    write_json(folder / "policy.json", about | {"inputs": graph.inputs, "step": step})


def _write_scene(task: BoundTask, model: Path, folder: Path) -> None:
    """Copy the stored model, with the action terms' drives and the cameras' sensors added."""
    drives, scene = actuation.drives(task.actions), task.scene
    if drives or scene.cameras:
        spec = store.load_movable(model)
        set_drives(spec, spec.compile(), drives)
        add_sensors(spec, scene.model, scene.cameras, scene.control_dt)
        store.save(spec, store.load_description(model), folder, task.scene.clip)
        (folder / store.DESCRIPTION).unlink()
    else:
        shutil.copytree(
            model, folder, ignore=shutil.ignore_patterns(store.DESCRIPTION, store.POLICY)
        )


def _write_for_unitree(
    task: BoundTask, policy: Policy, motors: Motors | None, folder: Path
) -> str | None:
    """Write the files for Unitree's controller, or return why not, if the user may expect them."""
    robot = task.scene.robots[0]
    if not (robot.info.feet or motors):
        return None
    if reason := unitree.why_unsupported(task, policy):
        is_for_a_real_robot = task.config.withheld or motors
        return f"{reason}." if is_for_a_real_robot else None
    given = MotorMap(motors, "export.motors lists them") if motors else None
    if not (motor_map := given or known_map(robot.model, robot.base)):
        return unitree.HOW_TO_MAP
    controller = unitree.Controller(task, policy, motor_map)
    draws = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 1, controller.obs_size))
    feeds = [{"obs": obs} for obs in draws.astype(np.float32)]
    graph = checked_graph(controller.act, {"obs": controller.obs_size}, ["actions"], feeds)
    (folder / SINGLE_INPUT).write_bytes(graph.onnx)
    (folder / SETTINGS).write_text(controller.settings(), encoding="utf-8")
    return None
