"""`rlpipe sync`: fill the trackers from run folders."""

from typing import Any

from rlpipe.cli.selection import readable_runs
from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand, key_of
from rlpipe.launch.state import reports_to_sync
from rlpipe.prepare.request import Request
from rlpipe.tracking.sync import sync_all


def run(request: Request) -> int:
    """Sync the runs at or below exp_dir. Exit with 1 if any could not be copied."""
    typed = typed_tracking(request)
    return 0 if sync_all(reports_to_sync(readable_runs(request)[1]), typed) else 1


def typed_tracking(request: Request) -> dict[str, Any]:
    """The keys of the `tracking` section that the command line sets, with their values."""
    lines = [line for line in request.typed if key_of(line).partition(".")[0] == "tracking"]
    if not lines:
        return {}
    asked = compose(expand(lines, multirun=False)[0], request.sources).tracking.model_dump()
    usual = compose([], request.sources).tracking.model_dump()
    keys = {key_of(line).partition(".")[2] or "sinks" for line in lines}
    return {key: value for key, value in asked.items() if key in keys or value != usual[key]}
