"""Handling a full disk in the supervisor's own writes."""

import contextlib
from collections.abc import Iterator

from rlpipe.errors import RunFailed
from rlpipe.runs.files import disk_full_message, is_disk_full
from rlpipe.runs.folder import RunFolder


@contextlib.contextmanager
def failing_on_full_disk(folder: RunFolder) -> Iterator[None]:
    """Turn a full disk into RunFailed, and mark the run so that a study stops and retries it."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        reason = disk_full_message(folder.path)
        with contextlib.suppress(OSError):  # another writer may fill the freed space first
            folder.reserve_file.unlink(missing_ok=True)
            folder.update_status(state="failed", error=reason, stops_study=True, worker_pid=None)
        raise RunFailed(reason) from None
