"""A disk that fills under a run's supervisor, as it starts the worker or notes how that ended."""

import contextlib
from collections.abc import Iterator

from rlpipe.errors import RunFailed
from rlpipe.runs.files import is_disk_full
from rlpipe.runs.folder import RunFolder


@contextlib.contextmanager
def stopping_if_full(folder: RunFolder) -> Iterator[None]:
    """Turn a full disk into RunFailed, and mark the run so that no study counts it as bad."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        reason = (
            f"The disk that holds {folder.path} is full, or its quota is used up. What was saved "
            "before is intact. Make room, then run the same command to resume."
        )
        with contextlib.suppress(OSError):  # another writer may take the reserve's room at once
            folder.reserve_file.unlink(missing_ok=True)
            folder.update_status(state="failed", error=reason, stops_study=True, worker_pid=None)
        raise RunFailed(reason) from None
