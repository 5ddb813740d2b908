"""The folder of each trial of a sweep. A trial is known by its values."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlpipe.config.changes import fingerprint, labels, training_values, under, varying
from rlpipe.config.inheritance import LABELS
from rlpipe.config.schema import Config
from rlpipe.config.sizing import choose_device, size_of
from rlpipe.config.validate import flatten, updated
from rlpipe.errors import UserError
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs import recovery, study
from rlpipe.runs.folder import Origin, RunFolder


@dataclass(frozen=True)
class Trial:
    """One run that a command asks for."""

    config: Config
    folder: RunFolder
    name: str | None = None  # in a sweep: what sets it apart


def sweep_folder(config: Config) -> Path:
    """The folder that holds a trial's folder."""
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
    """The identity of the sweep's parent run in MLflow. It moves with the folder."""
    marker = path / ".sweep"
    content = marker.read_bytes() if marker.is_file() else bytes(path)
    marked = hashlib.md5(content, usedforsecurity=False).hexdigest()
    # If no trial knows this one, the marker has been lost or damaged since they got theirs.
    return marked if marked in _ids_of_trials(path) else min(_ids_of_trials(path), default=marked)


def _ids_of_trials(path: Path) -> Iterator[str]:
    statuses = (recovery.read_status(child / "status.json") for child in path.glob("*"))
    return (status["sweep"] for status in statuses if status and status.get("sweep"))


def place_trials(configs: list[Config], origins: Sequence[Origin] = ()) -> list[Trial]:
    """A folder for each distinct config. `origins` are those of the configs, if they have any."""
    everything = [flatten(config.to_dict()) for config in configs]
    unlabelled = [
        {k: v for k, v in values.items() if not under(k, LABELS)} for values in everything
    ]
    if len(set(map(fingerprint, unlabelled))) == len(set(map(fingerprint, everything))):
        everything = unlabelled  # labels that only follow the swept values are not swept themselves
    swept = [key for key in varying(everything) if key != "exp_dir"]
    trials: dict[Path, Trial] = {}
    for config, values, label, origin in zip(
        configs, everything, labels(everything), origins or [Origin()] * len(configs), strict=True
    ):
        identity = _identity(config)
        identity |= {key: values.get(key) for key in swept if key not in training_values(config)}
        path = _find(
            sweep_folder(config), fingerprint(identity), label, config, "total_steps" in swept
        ).path
        trials.setdefault(path, Trial(config, RunFolder(path, origin), label or "default"))
    return list(trials.values())


def _identity(config: Config) -> dict[str, object]:
    """A default that is spelt out is the same trial. A larger total_steps is too: it extends it."""
    size, network, rules = size_of(config), config.network, config.learning
    filled = {
        "num_envs": config.num_envs or config.debug.num_envs or size.num_envs,
        "network.actor_layers": network.actor_layers or size.layers,
        "network.critic_layers": network.critic_layers or size.layers,
        f"{rules.KEY}.rollout_steps": rules.rollout_steps or size.rollout_steps,
        "total_steps": None,
    }
    if (config.physics.engine, choose_device(config)) == ("auto", "cpu"):
        filled["physics.engine"] = HOST_ENGINE
    if config.robot.path:
        filled["robot.path"] = str(Path(config.robot.path).expanduser().resolve())
    return training_values(updated(config, filled))


def _find(sweep: Path, digest: str, label: str, config: Config, steps_swept: bool) -> RunFolder:
    existing = [RunFolder(path) for path in sorted(sweep.glob(f"*{digest}"))]
    readable = [run for run in existing if run.holds_run() and not recovery.why_unreadable(run)]
    lengths = {folder: folder.config().steps for folder in readable}
    same = [folder for folder, steps in lengths.items() if steps == config.total_steps]
    if same:
        return same[0]
    if existing and not steps_swept:
        return max(existing, key=lambda folder: lengths.get(folder, 0))
    words = re.sub(r"[^\w.+-]+", "_", label.replace("=", "-"))[:80]
    return RunFolder(sweep / f"{words}_{digest}".lstrip("_."))
