"""A worker that imports its libraries while its run is being prepared, then waits for the run."""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys

from rlpipe.system.heartbeat import die_with_parent

MAX_DESCRIPTORS = 8
USUAL_MODULES = ("training.loop", "search.pruning", "learn.ppo", "physics.native")


def main() -> None:
    """Import, then receive the descriptors and the run over the socket in `sys.argv[1]`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_parent()
    gc.disable()  # until training begins
    with contextlib.suppress(Exception):  # the same import fails later, and is reported then
        for module in USUAL_MODULES:
            importlib.import_module(f"rlpipe.{module}")
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        descriptors = socket.recv_fds(channel, 1, MAX_DESCRIPTORS)[1]
        if not descriptors:  # the launcher has ended
            return
        order = json.load(channel.makefile("rb"))
    os.environ.update(order["environment"])
    from rlpipe.worker.main import serve

    serve(order["folder"], descriptors[0])


if __name__ == "__main__":
    main()
