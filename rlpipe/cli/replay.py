"""`rlpipe replay`."""

import os
from pathlib import Path

from rlpipe.cli.request import Request
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import updated, validate
from rlpipe.diagnose.incidents import fenced, list_incidents
from rlpipe.errors import UserError, suggest
from rlpipe.launch.environment import jax_environment
from rlpipe.runs import checkpoints
from rlpipe.runs.files import write_text


def run(request: Request) -> int:
    asked, folder = request.run()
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
    config = validate(before.notes["config"])  # as it was then
    config = updated(config, {"device": choose_device(asked)})
    os.environ.update(jax_environment(config))
    print(f"Replaying {name}: {facts['summary']}", flush=True)
    from rlpipe.training.replay import replay

    finding = replay(config, folder, before)
    if finding is None:
        print(
            "Nothing went wrong this time. Either the cause has been mended, or the iteration ran "
            "on a GPU or with Warp, which do not repeat bit for bit."
        )
        return 0
    print(finding)
    write_text(path / "replay.md", f"# Replay\n\n{fenced(finding)}\n")
    return 0
