"""Assigning a folder to each trial of a sweep. A trial is identified by its config's values."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlpipe.config.changes import FREE, fingerprint, labels, under, varying
from rlpipe.config.inheritance import LABELS
from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError
from rlpipe.prepare.identity import StoredRuns, identity
from rlpipe.prepare.trials import Trial
from rlpipe.runs import recovery, study
from rlpipe.runs.folder import Origin, RunFolder


def sweep_folder(config: Config) -> Path:
    """The sweep's folder. Raises UserError if it holds anything else."""
    default = Path("outputs", "sweeps", f"{config.task.name}-{config.robot.name}")
    path = Path(config.exp_dir or default).expanduser().resolve()
    if RunFolder(path).is_ours():
        raise UserError(f"exp_dir: {path} holds a single run. Name another folder for the sweep.")
    if (path / study.FILE).exists():
        raise UserError(
            f"exp_dir: {path} holds a study. Add search=optuna, or name another folder."
        )
    is_sweep = (path / ".sweep").exists() or any(_ids_of_trials(path))
    if path.is_file() or (any(path.glob("*")) and not is_sweep):
        raise UserError(f"exp_dir: {path} holds something other than a sweep, so it is left alone.")
    return path


def sweep_id(path: Path) -> str:
    """The uid of the sweep's parent run in MLflow. It stays the same if the folder moves."""
    marker = path / ".sweep"
    content = marker.read_bytes() if marker.is_file() else bytes(path)
    marked = hashlib.md5(content, usedforsecurity=False).hexdigest()
    # If no trial has this id, the marker was lost or damaged, and the trials' own id is kept.
    return marked if marked in _ids_of_trials(path) else min(_ids_of_trials(path), default=marked)


def _ids_of_trials(path: Path) -> Iterator[str]:
    statuses = (recovery.read_status(child / "status.json") for child in path.glob("*"))
    return (status["sweep"] for status in statuses if status and status.get("sweep"))


def place_trials(configs: list[Config], origins: Sequence[Origin]) -> list[Trial]:
    """Find or name a folder for each distinct config. `origins` has one entry per config."""
    everything = [flatten(config.to_dict()) for config in configs]
    unlabelled = [
        {k: v for k, v in values.items() if not under(k, LABELS)} for values in everything
    ]
    if len(set(map(fingerprint, unlabelled))) == len(set(map(fingerprint, everything))):
        everything = unlabelled  # labels that only follow the swept values are not swept themselves
    steps_swept = len({config.total_steps for config in configs}) > 1
    identities = [identity(config) for config in configs]
    alike = [(fingerprint(own), c.total_steps) for own, c in zip(identities, configs, strict=True)]
    twins = defaultdict(list)  # trials that train alike, and differ only in keys such as `debug`
    for kind, values in zip(alike, everything, strict=True):
        twins[kind].append(values)
    apart = {
        kind: [key for key in varying(rows) if under(key, FREE) and key != "exp_dir"]
        for kind, rows in twins.items()
    }
    stored = functools.cache(lambda sweep: StoredRuns(sweep.glob("*")))
    trials: dict[Path, Trial] = {}
    for index, (config, label) in enumerate(zip(configs, labels(everything), strict=True)):
        origin, sweep = origins[index], sweep_folder(config)
        free = {key: everything[index].get(key) for key in apart[alike[index]]}
        digest = fingerprint(identities[index] | free)
        # The folder's name also finds a trial whose config is damaged, or has accepted a change.
        named = [RunFolder(path) for path in sorted(sweep.glob(f"*{digest}"))]
        others = stored(sweep).matching(config, origin, free, besides=named)
        found = _of_length([*named, *others], config.total_steps, steps_swept)
        words = re.sub(r"[^\w.+-]+", "_", label.replace("=", "-"))[:80]
        path = found.path if found else sweep / f"{words}_{digest}".lstrip("_.")
        trials.setdefault(path, Trial(config, RunFolder(path, origin), label or "default"))
    return list(trials.values())


def _of_length(runs: list[RunFolder], steps: int | None, steps_swept: bool) -> RunFolder | None:
    """The run with `steps` total steps, or else the longest, unless total_steps is swept."""
    readable = [run for run in runs if run.holds_run() and not recovery.why_unreadable(run)]
    lengths = {run: run.config().steps for run in readable}
    if same := [run for run, length in lengths.items() if length == steps]:
        return same[0]
    return max(runs, key=lambda run: lengths.get(run, 0)) if runs and not steps_swept else None
