"""Building environments, trainers and players from a resolved config and a run's stored files.

This is the lowest module that takes the whole config to run something. The layers below it are
given sections, the parts in `rlpipe.config.parts`, or plain values. Throughout, `model` is the
folder of a stored model, and `linked` has the checkpoint of each of `Config.links`.
"""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from rlpipe.config.changes import differences, under
from rlpipe.config.parts import EnvSettings
from rlpipe.config.recipes import with_pending_cases
from rlpipe.config.schema import Config
from rlpipe.config.scores import defining_values
from rlpipe.config.validate import updated, validate
from rlpipe.diagnose.memory import require_room
from rlpipe.env.factory import build_env
from rlpipe.env.protocol import Spec
from rlpipe.env.training_env import TrainingEnv
from rlpipe.errors import UserError
from rlpipe.evaluate.background import HostPlayer
from rlpipe.evaluate.episodes import Player, Starts
from rlpipe.evaluate.opponents import add_opponent
from rlpipe.evaluate.policies import Policy, load_weights
from rlpipe.evaluate.runner import PolicyRunner
from rlpipe.evaluate.task_tests import TaskTests
from rlpipe.learn.algorithm import Algorithm, build_algorithm
from rlpipe.learn.hooks import Teacher, hooks_of
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.scene.scene import open_scene
from rlpipe.scene.store import load_description
from rlpipe.system.resources import usable_cores
from rlpipe.training.iteration import Trainer

Linked = Mapping[str, Path]
FULL_TEST_EPISODES = 16  # with fewer `eval.episodes`, the tests shrink in proportion
# The keys that decide what an action does, on which a teacher and its student must agree.
ACTION_KEYS = (
    *("robot.name", "robot.default_pose", "robot.keyframe", "robot.control", "robot.action_scale"),
    *("robot.gait", "robot.gait_period", "task.actions", "task.control_dt"),
)


def env_settings(config: Config, model: Path) -> EnvSettings:
    """The settings of the environment, for the robot in a stored model."""
    return with_pending_cases(config, load_description(model).body).environment


def make_trainer(
    config: Config,
    model: Path,
    linked: Linked,
    mesh: Mesh | None = None,
    over_worlds: Callable[..., Any] = jax.vmap,
) -> Trainer:
    """Build the training environment and the algorithm."""
    config = with_pending_cases(config, load_description(model).body)
    env = build_env(config.environment, model, config.worlds, True, mesh, over_worlds)
    algorithm = build_algorithm(config.learner, env.spec)
    if config.teacher:
        hooks_of(algorithm).set_teacher(_load_teacher(linked["teacher"], config))
    return Trainer(
        env=add_opponent(env, linked, config.xla.matmul_precision, algorithm),
        algorithm=algorithm,
        budget=config.budget,
        seed=config.seed,
        engine=config.physics.engine,
        action_clip=config.task.action_clip,
        task_schedules=config.task_schedules,
        learning_schedules=config.learning_schedules,
    )


def evaluation_env(config: Config, model: Path, linked: Linked, worlds: int) -> TrainingEnv:
    """Build the environment at full difficulty."""
    env = build_env(env_settings(config, model), model, worlds, training=False)
    env.recording = config.eval.record or env.needs_recording
    return add_opponent(env, linked, config.xla.matmul_precision)


def load_policy(checkpoint: Checkpoint, config: Config, spec: Spec | None = None) -> Policy:
    """A checkpoint's policy, with the config's precision and action limit."""
    algorithm, weights = load_weights(checkpoint, config.xla.matmul_precision, spec)
    return Policy(algorithm, weights, config.task.action_clip)


def make_runner(
    config: Config, model: Path, linked: Linked, checkpoint: Checkpoint | None, worlds: int
) -> PolicyRunner:
    """Load a checkpoint's policy into its task, or without one, the dummy that `agent` names."""
    workload = config.model_copy(update={"num_envs": worlds}).workload
    require_room(open_scene(model, config.environment).model, workload, buffer_bytes=0)
    env, engine = evaluation_env(config, model, linked, worlds), config.physics.engine
    starts = Starts(seed=config.seed)
    if checkpoint is None:
        return PolicyRunner(
            Player(env, None, engine, float(config.agent == "random")), None, starts
        )
    policy = load_policy(checkpoint, config, env.spec)
    return PolicyRunner(Player(env, policy.algorithm, engine), policy.weights, starts)


def start_host_player(config: Config, model: Path, linked: Linked) -> HostPlayer:
    """Start a process that evaluates policies on the host's cores and engine."""
    threads = max(1, len(usable_cores()) - 1)  # one core is for the process that feeds the GPU
    on_host = {"device": "cpu", "physics.engine": HOST_ENGINE, "physics.threads": threads}
    values = updated(config, on_host).to_dict()
    return HostPlayer(functools.partial(_host_player, values, model, linked))


def task_tests(config: Config, algorithm: Algorithm | None = None) -> TaskTests:
    """The tests of an exported policy. A trial run, such as `debug=smoke`, runs none of them.

    The policy is fed the `algorithm`'s observation group, or without one `network.actor_group`.
    """
    scale = min(1, config.eval.episodes / FULL_TEST_EPISODES)
    planned = {} if config.debug.iterations else config.task.tests
    episodes = {name: math.ceil(scale * term.episodes) for name, term in planned.items()}
    actor_group = (algorithm or config.network).actor_group
    return TaskTests(config.task.tests, episodes, actor_group, defining_values(config))


def _host_player(values: dict[str, Any], model: Path, linked: Linked) -> Player:
    config = validate(values)
    env = evaluation_env(config, model, linked, config.eval.episodes)
    return Player(env, build_algorithm(config.learner, env.spec), HOST_ENGINE)


def _load_teacher(path: Path, config: Config) -> Teacher:
    """Load a teacher. Raise if its actions or observations meant something else in its run."""
    checkpoint = Checkpoint.verified(path)
    own = validate(checkpoint.notes["config"])
    for key, (theirs, ours) in differences(own, config).items():
        redefined = key.startswith("task.observations.") and key.endswith("._target_")
        if under(key, ACTION_KEYS) or (redefined and theirs and ours):
            raise UserError(
                f"algorithm.teacher was trained with {key}={theirs}, and this run has {ours}. Use "
                "the teacher's robot, actions and terms."
            )
    return Teacher(*load_weights(checkpoint, own.xla.matmul_precision), own.task.action_clip)
