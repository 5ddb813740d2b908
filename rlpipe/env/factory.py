"""Building an environment from its settings and a stored model."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from rlpipe.config.parts import EnvSettings
from rlpipe.config.sections.base import Term
from rlpipe.config.sizing import require_multiple
from rlpipe.config.targets import import_target
from rlpipe.env.adapters.monitor import KEY, Monitor
from rlpipe.env.self_play.wrapper import TwoPlayerEnv
from rlpipe.env.task import actuation
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.env import TaskEnv
from rlpipe.env.terms import blaming
from rlpipe.env.training_env import TrainingEnv
from rlpipe.physics.engines import make_casters, make_engine
from rlpipe.scene.scene import Scene, open_scene


def build_env(
    config: EnvSettings,
    model: Path,
    worlds: int,
    training: bool,
    mesh: Mesh | None = None,
    over_worlds: Callable[..., Any] = jax.vmap,
) -> TrainingEnv:
    """Build a task's environment, in which every agent takes its action from the caller."""
    devices = mesh.size if mesh else 1
    require_multiple(worlds, devices, f"the worlds do not divide among {devices} devices")
    if config.task.make:
        name = {"name": config.task.env} if config.task.env else {}
        env = _make_outside_env(config.task.make, training, num_envs=worlds // devices, **name)
        return Monitor(env, config.task, config.guards, mesh)
    scene = actuated_scene(config, model, training)
    task = BoundTask(config.task, scene)
    stepped = task.inner.task.scene if task.inner else scene
    engine = make_engine(stepped, config.physics, config.robot, mesh)
    casters = make_casters(scene, config.physics, mesh)
    kind = TwoPlayerEnv if config.task.opponent else TaskEnv
    step = 0 if training else config.last_step
    return kind(
        task, engine, config.guards, worlds, training, over_worlds, config.schedules, step, casters
    )


def actuated_scene(config: EnvSettings, model: Path, training: bool) -> Scene:
    """Open a stored model, with velocity servos and motors where the action terms ask for them."""
    scene = open_scene(model, config, training=training)
    drives = actuation.drives([actuation.bind_actions(config.task, scene, r) for r in scene.robots])
    return open_scene(model, config, drives, training) if drives else scene


def _make_outside_env(term: Term, training: bool, **arguments: Any) -> Any:
    """Call `task.make`. It gets `training` only if it has a parameter of that name."""
    function = import_target(KEY, term.target, term.source)
    if "training" in inspect.signature(function).parameters:
        arguments["training"] = training
    with blaming(KEY):
        return function(**arguments, **term.params)
