"""The folder of each trial of a sweep. A trial is known by its values."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from rlpipe.config.changes import fingerprint, labels, training_values, varying
from rlpipe.config.schema import Config
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import flatten, updated
from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder


@dataclass(frozen=True)
class Trial:
    config: Config
    folder: RunFolder
    name: str | None = None  # in a sweep: what sets it apart


def sweep_folder(config: Config) -> Path:
    default = Path("outputs", "sweeps", f"{config.task.name}-{config.robot.name}")
    path = Path(config.exp_dir or default).expanduser().resolve()
    if RunFolder(path).is_ours():
        raise UserError(f"exp_dir: {path} holds a single run. Name another folder for the sweep.")
    if path.is_file() or (any(path.glob("*")) and not (path / ".sweep").exists()):
        raise UserError(f"exp_dir: {path} holds something other than a sweep, so it is left alone.")
    return path


def sweep_id(path: Path) -> str:
    """The identity of the sweep's parent run in MLflow. It moves with the folder."""
    marker = path / ".sweep"
    return hashlib.md5(marker.read_bytes(), usedforsecurity=False).hexdigest()


def place_trials(configs: list[Config]) -> list[Trial]:
    everything = [flatten(config.to_dict()) for config in configs]
    swept = [key for key in varying(everything) if key != "exp_dir"]
    trials: dict[Path, Trial] = {}
    for config, values, label in zip(configs, everything, labels(everything), strict=True):
        identity = _identity(config)
        identity |= {key: values.get(key) for key in swept if key not in training_values(config)}
        folder = _find(
            sweep_folder(config), fingerprint(identity), label, config, "total_steps" in swept
        )
        trials.setdefault(folder.path, Trial(config, folder, label or "default"))
    return list(trials.values())


def _identity(config: Config) -> dict[str, object]:
    """A default that is spelt out is the same trial. A larger total_steps is too: it extends it."""
    size, network = config.sizes[choose_device(config)], config.network
    filled = {
        "num_envs": config.num_envs or config.debug.num_envs or size.num_envs,
        "network.actor_layers": network.actor_layers or size.layers,
        "network.critic_layers": network.critic_layers or size.layers,
        "total_steps": None,
    }
    if (config.physics.engine, choose_device(config)) == ("auto", "cpu"):
        filled["physics.engine"] = "native"
    if config.robot.path:
        filled["robot.path"] = str(Path(config.robot.path).expanduser().resolve())
    return training_values(updated(config, filled))


def _find(sweep: Path, digest: str, label: str, config: Config, steps_swept: bool) -> RunFolder:
    existing = [RunFolder(path) for path in sorted(sweep.glob(f"*{digest}"))]
    lengths = {folder: folder.config().steps for folder in existing if folder.holds_run()}
    same = [folder for folder, steps in lengths.items() if steps == config.total_steps]
    if same:
        return same[0]
    if existing and not steps_swept:
        return max(existing, key=lambda folder: lengths.get(folder, 0))
    readable = re.sub(r"[^\w.+-]+", "_", label.replace("=", "-"))[:80]
    return RunFolder(sweep / f"{readable}_{digest}".lstrip("_."))
