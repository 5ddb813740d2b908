"""From a config and a run's folder to the trainer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from rlpipe.config.schema import Config
from rlpipe.env.factory import build_env
from rlpipe.env.self_play.wrapper import Rival, with_opponent
from rlpipe.env.task.env import TaskEnv
from rlpipe.evaluate.policies import load_rival, load_teacher
from rlpipe.learn.algorithm import build_algorithm
from rlpipe.learn.hooks import hooks_of
from rlpipe.training.iteration import Trainer


def make_trainer(
    config: Config,
    model: Path,
    opponent: Path,
    mesh: Mesh | None = None,
    over_worlds: Callable[..., Any] = jax.vmap,
    teacher: Path = Path(),
) -> Trainer:
    """`opponent` and `teacher` are checkpoints, which are read if the config asks for them."""
    env = build_env(config, model, config.worlds, True, mesh, over_worlds)
    algorithm = build_algorithm(config, env.spec)
    if config.teacher:
        hooks_of(algorithm).set_teacher(load_teacher(teacher, config))
    if config.task.opponent and isinstance(env, TaskEnv):
        learner = Rival(algorithm.apply, algorithm.actor_group, algorithm.carry_size)
        other = load_rival(opponent, config, env.spec)
        env = with_opponent(env, config.task.opponent, learner, other)
    return Trainer(config, env, algorithm)
