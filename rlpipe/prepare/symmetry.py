"""Deciding whether a run can use left-right symmetry: robot, scenery and task must all have it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rlpipe.config.changes import differences, under
from rlpipe.config.precedence import MOTORS_EVENT
from rlpipe.config.schema import Config
from rlpipe.config.sections.task import EXTENDED, PRIVILEGED
from rlpipe.config.sources import CONF
from rlpipe.config.validate import updated
from rlpipe.robots.description import Agent, Description
from rlpipe.robots.robot import Robot
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store
from rlpipe.scene.asymmetry import asymmetry
from rlpipe.scene.lean import drop_visual_meshes
from rlpipe.scene.terrain.geoms import remove_terrain

MLP, PER_JOINT = "rlpipe.learn.networks.Mlp", "rlpipe.env.actions.joint_"
# The test suite checks that every term in these files is symmetric, so a run need not.
SHIPPED = (
    "recipe/fast",
    "task/getup",
    "terrain/parts/uneven",
    "terrain/parts/steps",
    "realism/hardware",
)
SECTIONS = ("commands", "rewards", "terminations", "events")
SIDELESS = ("delay", "gate", "mode")  # these are not numbers, yet cannot be asymmetric
TIMEOUT_S = 600
_answers: dict[str, str | None] = {}  # a cache: a sweep's trials mostly share task and model


def with_symmetry(
    config: Config, description: Description, model: Path, trains: bool = True
) -> tuple[Config, list[str]]:
    """The config with `symmetry` decided, and a remark if a legged robot cannot use it."""
    if config.learning.mirrors() is not None:
        return config, []
    key = f"{config.learning.KEY}.symmetry"
    if not trains or len(description.agents) != 1 or not description.agents[0].feet:
        return updated(config, {key: False}), []
    reason = obstacle(config, description.agents[0], model)
    remarks = [f"This robot learns without mirror images, so more slowly: {reason}."]
    return updated(config, {key: not reason}), remarks if reason else []


def recheck_symmetry(config: Config, frozen: Config, folder: RunFolder) -> tuple[Config, list[str]]:
    """The config of a resumed run, with symmetry turned off if accepted changes break it.

    A run whose stored config was already asymmetric keeps its setting.
    """

    def reason_in(each: Config, model: Path) -> str | None:
        return obstacle(each, store.load_description(model).agents[0], model)

    if not (config.learning.mirrors() and frozen.learning.mirrors()):
        return config, []
    reason = reason_in(config, folder.active_model)
    only_files = not differences(frozen, config).keys() - {"total_steps"}
    if not reason or (not only_files and reason_in(frozen, folder.model)):
        return config, []
    remark = f"From here on, this robot learns without mirror images: {reason}."
    return updated(config, {f"{config.learning.KEY}.symmetry": False}), [remark]


def obstacle(config: Config, agent: Agent, model: Path) -> str | None:
    """The reason why a mirrored transition would be invalid, or None. Cheap tests come first."""
    if agent.mirror is None:
        return "its joints do not mirror each other in the default pose"
    return (
        _setup_obstacle(config)
        or asymmetry(_bare_robot(model, agent, config.terrain.is_uneven))
        or _term_obstacle(config, agent, model)
    )


def _setup_obstacle(config: Config) -> str | None:
    """The reason why the actor, actions or observations cannot be mirrored, or None."""
    if config.network.actor.target != MLP:
        return "its actor is not that of network=mlp"
    if config.task.cameras:
        return "a camera's image is not mirrored"
    acts = list(config.task.actions.values())
    if acts[1:] or any(not t.target.startswith(PER_JOINT) or "joints" in t.params for t in acts):
        return "task.actions is not one of rlpipe's own terms, on all joints"
    if any(isinstance(term.params.get("scale"), list) for term in acts):
        return "task.actions has a scale for each joint"
    for group, terms in _read_groups(config).items():
        for name, term in terms.items():
            if term.mirror is None:
                return f"task.observations.{group}.{name}.mirror is not set"
    return None


def _read_groups(config: Config) -> dict[str, Any]:
    """The observation groups that the networks read."""
    read = {config.network.actor_group, config.network.critic_group}
    read |= {EXTENDED} if PRIVILEGED in read else set()
    return {name: terms for name, terms in config.task.observations.groups.items() if name in read}


def _bare_robot(model: Path, agent: Agent, on_terrain: bool) -> Robot:
    """The robot without its visual meshes, and without the terrain, which counts as symmetric."""
    spec = store.load_spec(model)
    drop_visual_meshes(spec)
    if on_terrain:
        remove_terrain(spec, agent.height or 0)
    return Robot(spec.compile(), agent)


def _term_obstacle(config: Config, agent: Agent, model: Path) -> str | None:
    """The reason why a term is asymmetric, or None. Unknown terms are tested in a subprocess."""
    task = config.task
    read = {f"observations.{group}": terms for group, terms in _read_groups(config).items()}
    terms = {
        f"task.{section}.{name}": term.model_dump(mode="json", by_alias=True)
        for section, own in (
            read | {section: getattr(task, section) for section in SECTIONS}
        ).items()
        for name, term in own.items()
    }
    known = [key for key, term in terms.items() if _is_shipped(key, term, config)]
    # The shipped terms assume a gait that is its own mirror image, and only their own command.
    if agent.mirror_shift is None or list(task.commands)[1:]:
        known = []
    # Fitted ranges lie around the model's motor parameters, which `asymmetry` has checked.
    known += [key for key, term in terms.items() if _is_fitted_randomization(term, config)]
    if len(known) == len(terms):
        return None
    question = repr(
        [task.model_dump(mode="json"), config.task_schedules, list(read), store.digest(model)]
    )
    if question not in _answers:
        _answers[question] = _ask_process(config, model, known)
    return _answers[question]


def _is_fitted_randomization(term: Mapping[str, Any], config: Config) -> bool:
    fitted = config.robot.model_dump(mode="json")["randomization"]
    return term["_target_"] == MOTORS_EVENT and term.get("ranges") == fitted


def _is_shipped(key: str, term: Mapping[str, Any], config: Config) -> bool:
    """Whether a term equals one in `SHIPPED`, apart from scalars such as its weight."""
    starts = {ramp.key: ramp.start for ramp in config.task.curriculum.values()}
    starts |= {name: plan.values[0] for name, plan in config.schedules.items()}
    ranges = [name for name, start in starts.items() if isinstance(start, list)]
    return _sided_keys(term) in _shipped_terms() and not any(under(name, [key]) for name in ranges)


def _sided_keys(term: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a term that could make it asymmetric."""
    return {
        key: value
        for key, value in term.items()
        if not (key in SIDELESS or value is None or isinstance(value, int | float))
    }


@cache
def _shipped_terms() -> list[dict[str, Any]]:
    """The terms in the files of `SHIPPED`, reduced to the keys that could be asymmetric."""

    def terms_in(node: Any) -> Iterator[dict[str, Any]]:
        if isinstance(node, dict) and "_target_" in node:
            yield _sided_keys(node)
        elif isinstance(node, dict):
            for child in node.values():
                yield from terms_in(child)

    files = [yaml.load((CONF / f"{name}.yaml").read_bytes(), yaml.CSafeLoader) for name in SHIPPED]
    tasks = [file["task"] for file in files]
    parts = [task.get(section) for task in tasks for section in SECTIONS]
    parts += [task["observations"].get(group) for task in tasks for group in (EXTENDED, PRIVILEGED)]
    return [term for part in parts for term in terms_in(part)]


def _ask_process(config: Config, model: Path, skipped: list[str]) -> str | None:
    """Run the symmetry test in a subprocess, since it needs JAX, and return its finding."""
    with tempfile.TemporaryDirectory() as scratch:
        file, answer = Path(scratch, "config.json"), Path(scratch, "answer.json")
        file.write_text(json.dumps(config.to_dict()))
        command = [
            sys.executable,
            "-m",
            "rlpipe.env.symmetry.asymmetry",
            file,
            model,
            answer,
            *skipped,
        ]
        settings = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "0", "PYTHONBREAKPOINT": "0"}
        try:
            ended = subprocess.run(
                list(map(str, command)),
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            return f"its terms cannot be tested within {TIMEOUT_S} s"
        if answer.exists():
            return json.loads(answer.read_text())
        last = ended.stderr.strip().splitlines() or [f"exit status {ended.returncode}"]
        return f"its terms cannot be tested: {last[-1]}"
