"""What the commands that run JAX in their own process share: a config, a model and a policy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlpipe.cli.request import Request
from rlpipe.config.changes import MODEL, differences, under
from rlpipe.config.schema import Config
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import updated
from rlpipe.launch.engine import with_engine
from rlpipe.launch.environment import jax_environment
from rlpipe.launch.prepare import planned
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import RunFolder


@dataclass(frozen=True)
class Subject:
    config: Config
    model: Path
    folder: RunFolder

    def checkpoint(self) -> Checkpoint:
        return checkpoints.find(self.folder.path, self.config.checkpoint.load)

    def rival(self) -> Path:
        opponent, trained = self.config.task.opponent, self.folder.config().task.opponent
        if opponent and opponent.run and not (trained and trained.run == opponent.run):
            return checkpoints.find(opponent.run, "latest").path
        return self.folder.opponent


@contextmanager
def opened_run(request: Request) -> Iterator[Subject]:
    """A run, set up for this machine's device, whichever it was trained on."""
    config, folder = request.run()
    frozen = folder.config()
    changes: dict[str, object] = {"device": choose_device(config)}
    if changes["device"] != frozen.device and not request.names("physics", "physics.engine"):
        changes["physics.engine"] = "auto"
    # Rough ground brings a height scan along, which a flat-ground policy has no input for.
    added = set(config.task.observations.actor) - set(frozen.task.observations.actor)
    config = updated(config, changes | {f"task.observations.actor.{name}": None for name in added})
    os.environ.update(jax_environment(config))
    changed = differences(frozen, config)
    if any(under(key, MODEL) for key in changed):
        with planned(config, folder) as plan:
            yield Subject(plan.config, plan.model, folder)
    else:
        config, remarks = with_engine(config, folder.model)
        for remark in remarks:
            print(remark)
        yield Subject(config, folder.model, folder)
