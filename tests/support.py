"""What many tests share: running the command line, and building an env in this process."""

import functools
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand
from rlpipe.prepare.folder import planned
from rlpipe.prepare.request import parse
from rlpipe.prepare.trials import single_trial
from rlpipe.render import backends
from rlpipe.runs import checkpoints
from rlpipe.runs.metrics import read_rows
from rlpipe.scene.scene import open_scene
from rlpipe.search.sweep_runner import sweep_trials

TESTS = Path(__file__).parent
ROBOTS = TESTS.parents[1] / "shared" / "robots"
SCRATCH = tempfile.TemporaryDirectory()
BATCH = 16 * 8
SMALL = [
    *("task=cartpole", "num_envs=16", "ppo.rollout_steps=8", "ppo.minibatches=2", "ppo.epochs=2"),
    *("task.episode_s=1", "ppo.gamma=0.9", "eval.every=0", "eval.episodes=2", "render=none"),
]
TINY = [*SMALL, "tracking=none"]


def require(available, reason):
    """Users may lack Slurm, a GL library or the real robots. CI may not."""
    if not available:
        (pytest.fail if os.environ.get("RLPIPE_NO_SKIPS") else pytest.skip)(reason)


def real_robot(name):
    require(ROBOTS.exists(), "needs the real robot files in ../shared/robots")
    return ["robot=custom", f"robot.path={ROBOTS / name}"]


@functools.cache
def has_gl(backend="auto"):
    try:
        return backends.run_with_gl(backend, [], 60)
    except backends.NoRenderer:
        return None


def require_gl(backend="auto"):
    require(has_gl(backend), f"needs a renderer: {backends.PACKAGES.get(backend, 'libosmesa6')}")


def script(path):
    """An example or a benchmark, as a module."""
    return SimpleNamespace(**runpy.run_path(str(TESTS.parent / path)))


def player_of(export, reset=True):
    """The control loop of an export's own play.py."""
    player = runpy.run_path(str(export / "play.py"))["Policy"](export)
    if reset:
        player.reset()
    return player


def start(*arguments, cwd, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "rlpipe", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(TESTS)} | (env or {}),
        stdin=options.pop("stdin", subprocess.DEVNULL),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0, typed=None):
    try:
        output = process.communicate(typed, timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def cli(*arguments, cwd, status=0, **options):
    return finish(start(*arguments, cwd=cwd, **options), status)


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def status_of(run):
    file = run / "status.json"
    return json.loads(file.read_text()) if file.exists() else {}


def rows_of(run):
    """The metrics that do not depend on the clock or on a debug profile."""
    rows = read_rows(run / "metrics.jsonl")
    return [{k: v for k, v in r.items() if not k.startswith(("perf/", "debug/"))} for r in rows]


def wait_for_rows(run, count):
    wait_for(lambda: len(rows_of(run)) >= count, f"{count} iterations of {run.name}")


def arrays_of(run):
    return checkpoints.find(run, "latest").arrays()


def assert_same_run(one, other):
    assert rows_of(one) == rows_of(other)
    ours, theirs = arrays_of(one), arrays_of(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def incidents_of(run):
    files = sorted(run.glob("incidents/*/incident.json"))
    return [json.loads(file.read_text()) | {"folder": file.parent} for file in files]


def config_of(*overrides):
    return compose(expand(list(overrides), multirun=False)[0])


@functools.cache
def plan_of(*overrides):
    """A sized config and the folder of its model."""
    with planned(config_of("device=cpu", *overrides)) as plan:
        return plan.config, Path(
            shutil.copytree(plan.model, Path(tempfile.mkdtemp(dir=SCRATCH.name), "model"))
        )


def env_of(*overrides, worlds=4):
    """Without staggered clocks."""
    return built_env(*plan_of(*overrides), worlds)


def built_env(config, model, worlds=1, training=False):
    from rlpipe.env.factory import build_env

    return build_env(config.environment, model, worlds, training)


def scene_of(*overrides):
    config, model = plan_of(*overrides)
    return open_scene(model, config.environment)


def trainer_of(*overrides):
    from rlpipe.assemble import make_trainer

    return make_trainer(*plan_of(*overrides), {})


def play(env, steps, action=0.0):
    """The state before each step and the one after it, stacked over time."""
    import jax

    def step(state, _):
        after = env.step(state, np.full((env.num_envs, env.action_size), action, np.float32))
        return after, (state, after)

    key = np.array([0, 1], np.uint32)
    return jax.device_get(quick(lambda: jax.lax.scan(step, env.reset(key), length=steps)[1])())


def quick(function, **options):
    """`jax.jit`, for code that is run once."""
    import jax

    from rlpipe.physics.compiling import options_for

    return jax.jit(function, compiler_options=options_for(), **options)


def mlflow_at(file):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{file}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def steps(iterations):
    return f"total_steps={iterations * BATCH}"


def reward(term, **params):
    listed = "".join(f",{key}:'{value}'" for key, value in params.items())
    return f"+task.rewards.mine={{_target_:user_terms.{term},weight:1{listed}}}"


def search_of(**changes):
    """A study's `search`, with its objective settled."""
    settled = {"metric": "eval/return", "direction": "maximize"}
    return config_of().search.model_copy(update=settled | changes)


def trials_of(arguments):
    """The runs that a training command asks for."""
    request = parse(arguments)
    return sweep_trials(request) if request.multirun else [single_trial(request)]
