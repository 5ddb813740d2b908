"""The Python API. Each function takes the same overrides as the command line."""

import html
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlpipe.config.inheritance import literal
from rlpipe.config.main_source import MAIN, source_of
from rlpipe.config.overrides import from_mapping, quote
from rlpipe.config.schema import Config
from rlpipe.config.targets import import_target
from rlpipe.config.validate import flatten
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch import attached
from rlpipe.prepare.request import Request, parse
from rlpipe.render import inline
from rlpipe.runs import checkpoints
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.runs.provenance.code import targets
from rlpipe.runs.verdict import score_lines

if TYPE_CHECKING:
    import pandas

    from rlpipe.env.adapters.compiled import CompiledEnv
    from rlpipe.env.adapters.gym import GymEnv
    from rlpipe.evaluate.policies import Policy

Override = str | Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    """A run that `train` has finished, or has left in Slurm's queue."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def scores(self) -> dict[str, Any] | None:
        """The final evaluation as in eval.json, or None if there is none yet."""
        return final_evaluation(RunFolder(self.folder))

    @property
    def metrics(self) -> list[Row]:
        """One mapping per iteration, as in metrics.jsonl."""
        return list(read_rows(RunFolder(self.folder).metrics_file))

    def dataframe(self) -> "pandas.DataFrame":
        """The metrics, with a row for each iteration and the step as the index."""
        import pandas

        return pandas.DataFrame(self.metrics or {"step": []}).set_index("step")

    def _repr_html_(self) -> str:
        """For a notebook: the scores, the learning curve and the latest video."""
        lines = [str(self.folder), *(score_lines(self.scores) if self.scores else [])]
        parts = ["<pre>" + html.escape("\n".join(lines)) + "</pre>"]
        parts += [inline.image_html(file.read_bytes()) for file in self.folder.glob("curve.png")]
        videos = sorted(self.folder.glob("videos/step_*.mp4"), key=os.path.getmtime)
        parts += [inline.Video(file.read_bytes())._repr_html_() for file in videos[-1:]]
        return "<br>".join(parts)


_BUILDING = threading.RLock()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Hold a lock, since building a model swaps global hooks such as MuJoCo's for warnings."""
    with _BUILDING:
        yield


def make_env(*overrides: Override) -> "CompiledEnv":
    """Build `num_envs` parallel environments of a task, on JAX's default device.

    Curricula take their final values. With `exp_dir=RUN` and no task, this is that run's
    environment. In a task with two agents, the second follows its script.
    """
    return _make_env(overrides)[0]


@_one_at_a_time()
def _make_env(overrides: tuple[Override, ...]) -> tuple["CompiledEnv", Config]:
    import jax

    from rlpipe.assemble import evaluation_env
    from rlpipe.config.validate import updated
    from rlpipe.env.adapters.compiled import CompiledEnv
    from rlpipe.prepare.base_config import training_config
    from rlpipe.prepare.folder import planned
    from rlpipe.prepare.linked_files import find_linked
    from rlpipe.render.states import StateRenderer

    request = _request(overrides)
    config, origin = training_config(request.overrides, request.sources)
    device = "gpu" if jax.default_backend() == "gpu" else "cpu"
    if config.device not in ("auto", device):
        raise UserError(
            f"device={config.device}, but this process's JAX runs on the {device.upper()}. Set "
            "JAX_PLATFORMS before importing JAX, or leave device out."
        )
    named = RunFolder(config.exp_dir) if config.exp_dir else None
    run = named if named and named.holds_run() else origin.run
    changes: dict[str, Any] = {"device": device}
    if run and run.config().device != device and not request.names("physics", "physics.engine"):
        changes["physics.engine"] = "auto"
    linked = find_linked(config.task.links, replace(origin, run=run), "latest")
    config = updated(config, changes)
    with planned(config, run, origin.typed, trains=False) as plan, jax.enable_x64(False):
        if plan.changes:
            print(plan.changes, file=sys.stderr)
        env = evaluation_env(plan.config, plan.model, linked, plan.config.worlds)
        kept = tempfile.TemporaryDirectory()  # deleted with the lambda below, which holds it
        model = shutil.copytree(plan.model, Path(kept.name, "model"))
    renderer = StateRenderer(env.unwrapped, plan.config.video, model)
    engine = plan.config.physics.engine
    return CompiledEnv(env, engine, lambda *arguments, _=kept: renderer(*arguments)), plan.config


def make_gym(*overrides: Override, autoreset_mode: Any = "SameStep") -> "GymEnv":
    """Like `make_env`, as a `gymnasium.vector.VectorEnv` of the actor's observation group.

    `autoreset_mode` is Gymnasium's `AutoresetMode.SAME_STEP` or `.NEXT_STEP`, or its value.
    """
    try:
        from rlpipe.env.adapters.gym import GymEnv
    except ImportError as error:
        raise UserError(f"make_gym: {error}. Install the extra `gymnasium`.") from None
    from rlpipe.learn.algorithm import require_group

    env, config = _make_env(overrides)
    group = config.network.actor_group
    require_group(env.spec, group, "network.actor_group")
    size, clip = env.obs_sizes[group], config.task.action_clip
    return GymEnv(env, group, size, clip, config.seed, autoreset_mode)


def train(*overrides: Override) -> Run:
    """Train or resume one run in a supervised subprocess, and wait for it to end.

    Raises UserError if the config is invalid, and RunFailed if the run fails. If the calling
    program is interrupted or killed, the run saves and stops.
    """
    from rlpipe.prepare.trials import single_trial

    request = _request(overrides)
    trial = single_trial(request)
    folder, arguments = trial.folder.path, [*_as_text(overrides), *_source_overrides(trial.config)]
    if not request.exp_dir:
        arguments.append(f"exp_dir={quote(str(folder))}")
    # The user's terms must import there as they do here.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    show: Callable[[str], None] = _echo
    if inline.in_notebook():
        show = inline.NotebookProgress().show
        environment["RLPIPE_PROGRESS_S"] = "0.5"
    command, tail = attached.command(arguments), deque[str](maxlen=20)
    with (
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process,
        attached.ending_after(process),
    ):
        assert process.stdout
        try:
            for line in process.stdout:  # through Python's stream, which a notebook shows
                show(line)
                if line.startswith("Error: "):  # the first line of rlpipe's own message
                    tail = deque(maxlen=200)
                tail.append(line)
        except BaseException:  # Ctrl-C, or whatever the program's own signal handlers raise
            process.terminate()  # the run saves before it exits
            print(process.communicate()[0], end="")
            raise
    if process.returncode:
        failure = UserError if process.returncode == UserError.exit_code else RunFailed
        raise failure("".join(tail).removeprefix("Error: ").strip())
    if folder.exists() or trial.config.launcher.dry_run:
        return Run(folder)
    # A debug copy of an existing run is named by its start time, so take the newest.
    return Run(max(folder.parent.iterdir()))


def load_policy(source: str | os.PathLike[str], *overrides: Override) -> "Policy":
    """Load the policy from a run or checkpoint folder: the latest, or as `checkpoint.load` says."""
    import jax

    from rlpipe import assemble
    from rlpipe.config.compose import compose
    from rlpipe.config.validate import validate

    path, request = Path(source), _request(("checkpoint.load=latest", *overrides))
    trained = validate(checkpoints.find(path, "latest").notes["config"])
    config = compose(request.overrides, request.sources, trained)
    with jax.enable_x64(False):
        return assemble.load_policy(checkpoints.find(path, config.checkpoint.load), config)


def _source_overrides(config: Config) -> list[str]:
    """Overrides that store the current source of each term that `__main__` defines."""
    overrides, values = [], config.to_dict()
    for key, target in targets(values):
        module, _, name = target.rpartition(".")
        if module == MAIN and hasattr(sys.modules[MAIN], name):
            try:
                overrides.append(f"++{key}._source_={quote(literal(source_of(name)))}")
            except UserError as error:
                raise UserError(f"{key}._target_={target}: {error}") from None
        elif module == MAIN and f"{key}._source_" not in flatten(values):
            import_target(key, target)  # it raises, and suggests this program's own names
    return overrides


def _echo(line: str) -> None:
    print(line, end="", flush=True)


def _as_text(overrides: tuple[Override, ...]) -> list[str]:
    if wrong := [given for given in overrides if not isinstance(given, str | Mapping)]:
        raise UserError(
            f'Give each override as a string, such as "seed=1", or as a mapping; not {wrong[0]!r}.'
        )
    return [
        text
        for given in overrides
        for text in ([given] if isinstance(given, str) else from_mapping(given))
    ]


def _request(overrides: tuple[Override, ...]) -> Request:
    request = parse(_as_text(overrides))
    if request.multirun or request.help or request.show:
        raise UserError("-m, --cfg and --help are for the command line. In Python, write a loop.")
    return request
