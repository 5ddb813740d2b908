"""The entry point of a follower process, which delays its imports until the first iteration.

Until then the worker needs every core, to import and compile.
"""

import contextlib
import os
import select
import signal
import sys

from rlpipe.system.heartbeat import STOP_SIGNALS

POLL_S = 0.5


def size_of(file: str | os.PathLike[str]) -> int:
    """A file's size in bytes, or 0 if it is missing."""
    try:
        return os.path.getsize(file)
    except OSError:
        return 0


def wait_for_growth(file: str, size: int) -> None:
    """Return once the file has grown from `size` bytes, or standard input has closed."""
    while not select.select([0], [], [], POLL_S)[0]:
        size, before = size_of(file), size  # a resumed run first drops its unsaved rows
        if size > before:
            return


def main() -> None:
    """Run a follower. `sys.argv` has the metrics file, its size, and `follow`'s arguments."""
    with contextlib.suppress(OSError):
        os.nice(10)
    for number in STOP_SIGNALS:  # a follower has to outlive the run
        signal.signal(number, signal.SIG_IGN)
    metrics_file, size, *arguments = sys.argv[1:]
    wait_for_growth(metrics_file, int(size))
    from rlpipe.tracking.follower import follow

    follow(*arguments)
    os._exit(0)  # tearing a tracker's modules down takes a second


if __name__ == "__main__":
    main()
