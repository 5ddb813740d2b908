"""`rlpipe check`: examine a robot and a task without training."""

import os
import shlex
import tempfile
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.effect import require_effect
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.diagnose.memory import estimate
from rlpipe.launch.environment import jax_environment
from rlpipe.physics.traits import ENGINES, HOST_ENGINE, choose_engine
from rlpipe.prepare.engine import build_for_engine
from rlpipe.prepare.request import Request
from rlpipe.prepare.resolve import resolve
from rlpipe.render.clips import render_clip, save_clip
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store
from rlpipe.scene.report import describe_robot, inferred_config, robot_name, write_robot_file
from rlpipe.scene.scene import open_scene
from rlpipe.system.secrets import masked


def run(request: Request) -> int:
    """Print the report. Exit with 2 if the config would not train, and with 0 otherwise."""
    config = request.training_config()
    require_evaluable(config)
    require_effect(map(key_of, request.typed), [config])
    name = robot_name(config.robot)
    place = Path(config.exp_dir or f"outputs/check/{name}").expanduser()
    place = place / "check" if RunFolder(place).holds_run() else place
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        description = build_for_engine(config, model)
        # An engine that cannot take the robot is reported below, and raises no error.
        on_host = updated(config, {"physics.engine": HOST_ENGINE})
        resolved, remarks = resolve(on_host, description, model)
        config = updated(resolved, {"physics.engine": config.physics.engine})
        blocked = (
            []
            if config.task.make
            else _examine_robot(config, model, place, name, remarks, request.typed)
        )
        config = updated(config, {"physics.engine": HOST_ENGINE, "device": "cpu"})
        os.environ.update(jax_environment(config))
        from rlpipe.evaluate.term_check import check_terms

        found = check_terms(config.environment, model)
        if description.clips:
            from rlpipe.scene.motion.feasible import motor_report

            lines, warnings = motor_report(open_scene(model, config.environment))
            print("\nClips:", *description.clips, *lines, sep="\n  ")
            found.warnings.extend(warnings)
    print(f"\n{found.report}")
    problems = blocked + found.problems
    for title, lines in {"Warnings:": found.warnings, "Problems:": problems}.items():
        if lines:
            print(f"\n{title}", *lines, sep="\n  ")
    if not (problems or found.warnings):
        print("\nNo problems found.")
    return 2 if problems else 0


def _examine_robot(
    config: Config, model: Path, place: Path, name: str, remarks: list[str], typed: list[str]
) -> list[str]:
    """Print what was inferred, and write it to `place`. Returns the problems found."""
    scene, description = open_scene(model, config.environment), store.load_description(model)
    print(describe_robot(scene), *remarks, "\nChanges to the model:", sep="\n")
    print("\n".join(f"  {change}" for change in description.changes or ["none"]))
    print("\nA quick test in plain MuJoCo:")
    for question, fault in description.trial.items():
        print(f"  {'NO ' if fault else 'yes'}  {question}")
    config, blocked = _check_engines(scene.model, config)
    blocked += filter(None, description.trial.values())

    RunFolder(place).note_preview()
    values = inferred_config(config.robot, description.inferred, name)
    file = write_robot_file(values, place, f"my_{name}")
    print(f"\nThe inferred robot, to keep and edit: {file}")
    usage = [f"task={config.task.name}", "--config-dir", str(place), f"robot={file.stem}"]
    usage += [masked(line) for line in typed if key_of(line).startswith("task.")]
    print(f"  rlpipe {shlex.join(usage)}", flush=True)
    clip = save_clip(place / "pose", config.video, np.array(scene.model.key("home").qpos)[None], {})
    if picture := render_clip(clip, model, config.video, ".png"):
        print(f"The default pose, with colliders in red: {picture}", flush=True)
    return blocked


def _check_engines(model: mujoco.MjModel, config: Config) -> tuple[Config, list[str]]:
    """Report on each engine. Returns the config with the chosen engine, and its problems."""
    chosen: str = config.physics.engine
    if chosen == "auto":
        here, cameras = config.launcher.kind == "local", bool(config.task.cameras)
        chosen = choose_engine(model, chosen, config.device, here, cameras)[0]
    blocked = []
    for engine, traits in ENGINES.items():
        need = estimate(model, updated(config, {"physics.engine": engine}).workload)
        found = traits.problems(model)
        if need.problem:
            found[need.problem] = " ".join(need.overrides)
        lines = [f"{cause}. Fix: {fix}" for cause, fix in found.items()]
        verdict = "cannot train this" if found else "fine"
        print(f"\nphysics={engine}{' (chosen)' if engine == chosen else ''}: {verdict}")
        print("\n".join(f"  {line}" for line in [*lines, *need.report().splitlines()]))
        if found:
            fixes = dict.fromkeys(" ".join(found.values()).split())
            print(f"  Proposed: {' '.join(fixes)}")
        if engine == chosen:
            blocked = lines
    return updated(config, {"physics.engine": chosen}), blocked
