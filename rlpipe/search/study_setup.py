"""Validating a command with search=optuna, and running or resuming its study."""

import contextlib
import logging
import math
import random
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from rlpipe.config.changes import under
from rlpipe.config.effect import require_effect
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import key_of, split_space
from rlpipe.config.schema import Config
from rlpipe.config.sections.search import Params, Space, as_overrides
from rlpipe.errors import UserError
from rlpipe.launch.slurm import sbatch
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.prepare.base_config import training_config
from rlpipe.prepare.request import Request
from rlpipe.runs.folder import Origin, RunFolder, find_runs
from rlpipe.runs.study import FILE, Study
from rlpipe.search.objective import with_objective
from rlpipe.search.optimizer import require_classes
from rlpipe.search.study_record import Compose, first_record, open_study, with_original_defaults
from rlpipe.search.study_runner import StudyRunner
from rlpipe.tracking.destinations import require_trackers, sync_in_subprocess

log = logging.getLogger(__name__)

UNSEARCHABLE = ("search", "launcher", "exp_dir", "tracking", "device")
PROBES = 12  # the most points of the space that are composed to validate the command
LOCK = ".study.lock"


def run_study(request: Request) -> tuple[Study | None, int | None]:
    """Run a study. Returns it (None after a dry run), and the signal that stopped it, if any."""
    fixed, space = split_space(request.typed, request.sources)
    if not space:
        raise UserError(
            "search=optuna needs a space, such as 'ppo.lr=tag(log,interval(1e-5,1e-2))'."
        )
    for key in (key for key in space if under(key, UNSEARCHABLE)):
        raise UserError(f"{key} cannot be searched: it is the same for all trials of a study.")

    def as_typed(params: Params) -> tuple[Config, Origin]:
        return training_config(fixed + as_overrides(space, params), request.sources, resumes=False)

    probes = _probe(space, as_typed)
    config = probes[0][1]
    search, launcher = config.search, config.launcher
    if (points := math.prod(axis.size for axis in space.values())) < search.trials:
        raise UserError(f"This space has only {points} points. Lower search.trials to that.")
    require_classes(search)
    default = f"outputs/studies/{config.task.name}-{config.robot.name}"
    path = Path(config.exp_dir or default).expanduser().resolve()
    search = with_objective([config for _, config in probes], Study.at(path))
    for _, point in probes:
        require_evaluable(point)
    if not ((path / FILE).exists() or any(axis.choices for axis in space.values())):
        require_effect([*map(key_of, fixed), *space], [point for _, point in probes])
    if launcher.dry_run:
        print(sbatch.script(launcher, path / "slurm", 1))
        return None, None
    require_trackers(config.tracking)
    if launcher.kind == "slurm":
        sbatch.require_slurm(path / "slurm")
    compose = with_original_defaults(path, as_typed)
    record = first_record(search, space, [params for params, _ in probes], compose)
    with _locked(path):
        study = open_study(path, record, compose, config.accept_changes)
        stopped_by = StudyRunner(study, config, compose).run()
    runs, on_slurm = find_runs(path), launcher.kind == "slurm"
    if on_slurm and launcher.wait and (queued := list(filter(queued_state, runs))):
        sbatch.wait(queued)
    if config.tracking.enabled and runs and not stopped_by and (launcher.wait or not on_slurm):
        sync_in_subprocess(path, quiet=not on_slurm)
    return study, stopped_by


def _probe(space: Space, compose: Compose) -> list[tuple[Params, Config]]:
    """Compose the configs of a few points of the space. Raises UserError if none is valid."""
    rng, found, errors = random.Random(0), [], []
    shares = [[share] * len(space) for share in (0.5, 0, 1)]
    shares += [[rng.random() for _ in space] for _ in range(PROBES - len(shares))]
    for number, point in enumerate(shares):
        params = {key: space[key].at(share) for key, share in zip(space, point, strict=True)}
        try:
            found.append((params, compose(params)[0]))
        except UserError as error:
            errors.append(error)
        if number >= 2 and (len(found) > 1 or (not found and len(set(map(str, errors))) == 1)):
            break
    if not found:
        raise errors[0]
    if errors:
        log.warning(f"Warning: some trials will fail, and count as bad. {errors[0]}")
    return found


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lock a study's folder against other launchers, creating it if necessary."""
    is_study = (path / FILE).exists() or (path / LOCK).exists()
    if path.is_file() or (any(path.glob("*")) and not is_study):
        raise UserError(f"exp_dir: {path} holds something other than a study, so it is left alone.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK).acquire(timeout=1)
    except Timeout:
        raise UserError(
            f"Another launcher is already running the study in {path}. Stop that one first, or "
            f"follow it with: rlpipe status {RunFolder(path).argument}"
        ) from None
    with lock:
        yield
