"""Runs that look as if they had trained, without the cost of training."""

from rlpipe.prepare.folder import prepare
from rlpipe.runs.metrics import append_row
from rlpipe.runs.provenance import starts


def begin(config, folder):
    """Give the folder a real config, model and record of its code, and one row of metrics."""
    with folder.locked():
        prepare(config, folder)
    starts.list_starts(folder)[-1].begin(0, {})
    append_row(folder.metrics_file, {"step": 1})
