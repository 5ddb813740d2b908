"""`rlpipe replay`: find the cause of a NaN incident."""

import os
from pathlib import Path

from rlpipe.cli.inspection import results_folder
from rlpipe.cli.selection import named_run
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import updated, validate
from rlpipe.diagnose.incidents import fenced, list_incidents, update_evidence
from rlpipe.errors import UserError, suggest
from rlpipe.launch.environment import jax_environment
from rlpipe.prepare.repair import intact_model
from rlpipe.prepare.request import Request
from rlpipe.render.clips import UNRENDERED, render_clip
from rlpipe.runs import checkpoints
from rlpipe.runs.files import write_text
from rlpipe.system.secrets import masked


def run(request: Request) -> int:
    """Run a NaN incident's iteration again, and say where the first bad value came from."""
    asked, folder = named_run(request, trained=False)
    found = {
        path.name: (path, facts) for path, facts in list_incidents(folder) if facts["kind"] == "nan"
    }
    if not found:
        raise UserError(f"{folder.path} has no incident of the kind nan; others need no replay.")
    name = Path(asked.incident).name if asked.incident else list(found)[-1]
    if name not in found:
        raise UserError(
            f"incident={name}: the run has no such NaN incident. {suggest(name, found)}"
        )
    path, facts = found[name]
    before = checkpoints.find(path / "before", "latest")
    config = validate(before.notes["config"])  # the config at the time of the incident
    config = updated(config, {"device": choose_device(asked)})
    os.environ.update(jax_environment(config))
    print(f"Replaying {name}: {facts['summary']}", flush=True)
    from rlpipe.assemble import make_trainer
    from rlpipe.training.replay import replay

    with intact_model(folder, asked.accept_changes) as model:
        trainer = make_trainer(config, model, folder.linked)
        finding = replay(trainer, config.guards, before, facts.get("in_update", True))
        if os.access(path, os.W_OK) and asked.render.backend != "none":
            for clip in path.glob(f"*{UNRENDERED}"):
                render_clip(clip, model, asked.video)
                update_evidence(path)
    if finding is None:
        print(
            "Nothing went wrong this time. Either the cause has been fixed, or the iteration ran "
            "on a GPU or with Warp, which do not repeat bit for bit."
        )
        return 0
    print(finding)
    place = results_folder(folder).incidents / name
    place.mkdir(parents=True, exist_ok=True)
    write_text(place / "replay.md", f"# Replay\n\n{fenced(masked(finding))}\n")
    update_evidence(place)
    return 0
