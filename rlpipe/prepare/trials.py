"""The runs that a training command asks for: the config and the folder of each."""

import glob
import logging
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from rlpipe.config.changes import fingerprint
from rlpipe.config.effect import require_effect
from rlpipe.config.inheritance import kept_values, same_choices, with_kept_values
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.sections.algorithms import Ppo
from rlpipe.errors import UserError
from rlpipe.prepare.base_config import check_repeat, training_config, with_kept_labels
from rlpipe.prepare.folder import debug_folder
from rlpipe.prepare.identity import StoredRuns, identity
from rlpipe.prepare.request import Request
from rlpipe.prepare.resume import has_begun, plan_resumption
from rlpipe.runs import recovery
from rlpipe.runs.folder import Origin, RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One run that a command asks for."""

    config: Config
    folder: RunFolder
    name: str | None = None  # in a sweep: a label made of its swept values

    @property
    def home(self) -> Path:
        """The folder of the trial's sweep, or else the run's own."""
        return self.folder.path.parent if self.name else self.folder.path


def requested_configs(request: Request) -> tuple[list[Config], list[Origin]]:
    """The config and the origin of each trial of a command."""
    found = [
        training_config(lines, request.sources, not request.multirun) for lines in request.trials
    ]
    flags = request.sources.flags
    configs = [config for config, _ in found]
    origins = [
        replace(origin, command=(*flags, *lines))
        for (_, origin), lines in zip(found, request.trials, strict=True)
    ]
    if origins[0].repeats and origins[0].run:
        check_repeat(configs[0], origins[0].run)
    return configs, origins


def single_trial(request: Request) -> Trial:
    """The one run of a command without -m."""
    (config,), (origin,) = requested_configs(request)
    folder = RunFolder(config.exp_dir or _new_folder(config, origin), origin)
    config, folder = debug_folder(_with_first_defaults(Trial(config, folder)), folder)
    return Trial(with_kept_labels(config, folder, request.typed), folder)


def with_stored_values(trial: Trial, typed: list[str]) -> Trial:
    """A sweep's trial with the defaults and the labels that its run already has."""
    return replace(trial, config=with_kept_labels(_with_first_defaults(trial), trial.folder, typed))


def check_trials(trials: list[Trial], typed: list[str]) -> None:
    """Refuse overrides that would have no effect, and evaluations that are too large."""
    configs, keys = [trial.config for trial in trials], list(map(key_of, typed))
    if configs[0].search.kind != "grid":
        raise UserError("search=optuna needs -m and a space, as in 'ppo.lr=interval(1e-4,1e-2)'.")
    for config in configs:
        require_evaluable(config)
    if configs[0].accept_changes or not any(has_begun(trial.folder) for trial in trials):
        require_effect(keys, configs)
    unread = [key for key in keys if key.partition(".")[0] == Ppo.KEY]
    if unread and all(config.learning.KEY != Ppo.KEY for config in configs):
        fix = "This algorithm has its keys under `algorithm`."
        log.warning(f"Warning: {unread[0]} is a setting of PPO. {fix}")


def will_be_refused(trial: Trial) -> bool:
    """Whether the trial's run has begun, and cannot resume with the trial's config."""
    try:
        if has_begun(trial.folder):
            plan_resumption(trial.config, trial.folder)
    except UserError:
        return True
    return False


def _with_first_defaults(trial: Trial) -> Config:
    """The trial's config, with the defaults that its run began with."""
    folder = trial.folder
    if not has_begun(folder) or recovery.why_unreadable(folder):
        return trial.config
    if not same_choices(stored := folder.config(), trial.config):
        return trial.config
    kept = kept_values(stored.to_dict(), folder.first_format())
    return with_kept_values(trial.config, kept, folder.origin.given)


def _new_folder(config: Config, origin: Origin) -> Path:
    name = f"{config.task.name}-{config.robot.name}"
    if config.launcher.kind == "slurm":  # so that the same command finds its queued job again
        earlier = StoredRuns(Path("outputs").glob(f"{glob.escape(name)}-{'[0-9a-f]' * 10}"))
        path = Path("outputs", f"{name}-{fingerprint(identity(config))}")
        found = () if path.exists() else earlier.matching(config, origin)
        return next((run.path for run in found), path)
    return Path("outputs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{uuid.uuid4().hex[:4]}")
