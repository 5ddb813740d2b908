"""A worker that is started before its run is ready: it imports its libraries, and is then told."""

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
    """The argument is a socket, which brings the heartbeat's descriptor and an order in JSON."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_parent()
    gc.disable()  # until training begins
    with contextlib.suppress(Exception):  # the worker meets it again, and has a run to report it in
        for module in USUAL_MODULES:
            importlib.import_module(f"rlpipe.{module}")
    with socket.socket(fileno=int(sys.argv[1])) as line:
        descriptors = socket.recv_fds(line, 1, MAX_DESCRIPTORS)[1]
        if not descriptors:  # the launcher has ended
            return
        order = json.load(line.makefile("rb"))
    os.environ.update(order["environment"])
    from rlpipe.worker.main import serve

    serve(order["folder"], descriptors[0])


if __name__ == "__main__":
    main()
