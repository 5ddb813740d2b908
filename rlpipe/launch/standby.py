"""Starting a worker. One can be started early, to import JAX while its run is still being prepared.

This module imports nothing heavy, so that it can be the first thing that a command does.
"""

import atexit
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rlpipe.system.import_variables import import_variables


class Standby(NamedTuple):
    """A worker that has been started early, and waits for its run on a socket."""

    process: "subprocess.Popen[bytes]"
    channel: socket.socket
    variables: dict[str, str]  # the environment in which it imported its libraries


_waiting: list[Standby] = []


def start_standby() -> None:
    """Start a worker for the likeliest device. It is killed if the run needs another set-up."""
    variables = import_variables("gpu" if shutil.which("nvidia-smi") else "cpu", cache=True)
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "rlpipe.worker.standby", str(theirs.fileno())],
            env=os.environ | variables,
            pass_fds=[theirs.fileno()],
        )
    _waiting.append(Standby(process, ours, variables))
    atexit.register(dismiss_standby)


def dismiss_standby() -> None:
    """Kill the waiting worker, if there is one."""
    while _waiting:
        process, channel, _ = _waiting.pop()
        process.kill()
        process.wait()
        channel.close()


def start_worker(
    folder: Path, environment: Mapping[str, str], heartbeat: int, shared: Sequence[int] = ()
) -> "subprocess.Popen[bytes]":
    """Start a run's worker, or hand the run to the standby one.

    The worker writes its phases to the descriptor `heartbeat`, and keeps those in `shared` open.
    """
    descriptors = [heartbeat, *shared]
    if _waiting and _waiting[0].variables.items() <= environment.items():
        order = json.dumps({"folder": str(folder), "environment": dict(environment)})
        # If the standby worker has died, a new one is started below.
        with contextlib.suppress(ConnectionError), _waiting[0].channel as channel:
            socket.send_fds(channel, [b" "], descriptors)
            channel.sendall(order.encode())
            return _waiting.pop().process
    dismiss_standby()
    command = [sys.executable, "-m", "rlpipe.worker.main", str(folder), str(heartbeat)]
    return subprocess.Popen(command, env=environment, pass_fds=descriptors)
