"""Building a trainer from a config and a stored model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from rlpipe.config.schema import Config
from rlpipe.env.factory import build_env
from rlpipe.evaluate.opponents import add_opponent
from rlpipe.evaluate.policies import load_teacher
from rlpipe.learn.algorithm import build_algorithm
from rlpipe.learn.hooks import hooks_of
from rlpipe.scene.store import with_pending_cases
from rlpipe.training.iteration import Trainer


def make_trainer(
    config: Config,
    model: Path,
    opponent: Path,
    mesh: Mesh | None = None,
    over_worlds: Callable[..., Any] = jax.vmap,
    teacher: Path = Path(),
) -> Trainer:
    """Build the environment and the algorithm.

    `opponent` and `teacher` are checkpoint folders, which are read if the config asks for them.
    """
    config = with_pending_cases(config, model)
    env = build_env(config, model, config.worlds, True, mesh, over_worlds)
    algorithm = build_algorithm(config, env.spec)
    if config.teacher:
        hooks_of(algorithm).set_teacher(load_teacher(teacher, config))
    env = add_opponent(env, opponent, config.xla.matmul_precision, algorithm)
    return Trainer(config, env, algorithm)
