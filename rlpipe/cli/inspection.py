"""Opening a stored run for the commands that run JAX themselves: eval, play and export."""

import logging
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlpipe.cli.selection import named_run
from rlpipe.config.changes import MODEL, differences, under
from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import updated
from rlpipe.launch.environment import jax_environment
from rlpipe.prepare.engine import with_engine
from rlpipe.prepare.folder import planned
from rlpipe.prepare.linked_files import find_linked, names_model_file
from rlpipe.prepare.repair import intact_model, model_was_edited
from rlpipe.prepare.request import Request
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import Origin, RunFolder
from rlpipe.runs.provenance import starts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenedRun:
    """A stored run, with the config and the model that a command uses for it."""

    config: Config
    model: Path
    folder: RunFolder
    typed: Collection[
        str
    ] = ()  # keys whose files are read from disk, and not from the run's copies

    def checkpoint(self) -> Checkpoint:
        """The checkpoint that `checkpoint.load` selects."""
        return checkpoints.find(self.folder.path, self.config.checkpoint.load)

    def linked(self) -> dict[str, Path]:
        """The checkpoint of each other run whose policy acts in the task."""
        origin = Origin(run=self.folder, typed=frozenset(self.typed))
        return find_linked(self.config.task.links, origin, "latest")


@contextmanager
def opened_run(request: Request, reads_typed: bool = False) -> Iterator[OpenedRun]:
    """Open the requested run on this machine's device, whichever device it was trained on.

    With `reads_typed`, a file that the command names is read, even if the run has a copy of it.
    """
    typed = set(map(key_of, request.typed)) if reads_typed else set()
    config, folder = named_run(request)
    frozen = folder.config()
    changes: dict[str, object] = {"device": choose_device(config)}
    if changes["device"] != frozen.device and not request.names("physics", "physics.engine"):
        changes["physics.engine"] = "auto"
    if not request.names("seed"):  # the seed of every run's final evaluation
        changes["seed"] = 0
    # Drop added terms, such as a terrain's height scan: the policy has no input for them.
    group = config.network.actor_group
    now, then = (each.task.observations.groups.get(group, {}) for each in (config, frozen))
    added = {f"task.observations.{group}.{name}": None for name in now if name not in then}
    config = updated(config, changes | added)
    os.environ.update(jax_environment(config))
    _warn_of_edits(folder, config)
    changed = differences(frozen, config)
    if any(under(key, MODEL) for key in changed) or names_model_file(config, typed):
        with planned(config, folder, typed) as plan:
            yield OpenedRun(plan.config, plan.model, folder, typed)
    else:
        with intact_model(folder, config.accept_changes) as model:
            config, remarks = with_engine(config, model)
            for remark in remarks:
                print(remark)
            yield OpenedRun(config, model, folder, typed)


def results_folder(run: RunFolder) -> RunFolder:
    """The folder for a command's results: the run's own, or another if that is read-only."""
    if os.access(run.path, os.W_OK):
        return run
    place = Path("outputs", "read-only", f"{run.path.name}-{run.status()['uid'][:6]}")
    try:
        place.mkdir(parents=True, exist_ok=True)
        usable = os.access(place, os.W_OK)
    except OSError:
        usable = False
    results = RunFolder(place if usable else tempfile.mkdtemp(prefix=f"rlpipe-{place.name}-"))
    print(f"{run.path} is read-only, so the results go to {results.path}.")
    return results


def _warn_of_edits(folder: RunFolder, config: Config) -> None:
    edited, upgraded = starts.changed_code(starts.last_begun(folder), config)
    changed = [f"the code of {term}" for term in edited + upgraded]
    if model_was_edited(folder):
        changed.append("model/")
    for what in changed:
        log.warning(f"Warning: {what} has changed since the run trained.")
