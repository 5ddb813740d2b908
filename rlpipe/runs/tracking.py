"""The trackers of a run, and the processes that keep them up to date while it trains."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from rlpipe.config.tracking import SinkName, Tracking
from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.trackers.mlflow_location import sqlite_file, store_uri, without_password
from rlpipe.runs.trackers.sink import TITLES, Destination

# Slurm sends these to every process of a job. A follower has to outlive the run.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)


def destinations(
    config: Tracking, sinks: Sequence[SinkName], folder: RunFolder | None = None
) -> list[Destination]:
    """Where the sinks put a run. Raises UserError for one that cannot work."""
    for sink in sinks:
        package = find_spec(sink)
        if package is None or package.origin is None:  # a folder named wandb/ is no package
            raise UserError(
                f"tracking={sink} needs the extra `{sink}`. In rlpipe's folder, run: "
                f"{shlex.quote(sys.executable)} -m pip install '.[{sink}]'\n"
                "Or choose tracking=mlflow or tracking=none."
            )
    uris = {"mlflow": store_uri(config.uri, folder)} if "mlflow" in sinks else {}
    return [
        Destination(sink, config.experiment, uris.get(sink, "")) for sink in dict.fromkeys(sinks)
    ]


def require_trackers(config: Tracking) -> None:
    """Refuse a missing extra or a misspelt URI before anything is started."""
    destinations(config, config.active)


def describe(destination: Destination) -> str:
    """The tracker's name in a message."""
    place = f" at {without_password(destination.uri)}" if destination.uri else ""
    return TITLES[destination.sink] + place


@contextlib.contextmanager
def mirrored(folder: RunFolder, config: Tracking, on_cluster: bool = False) -> Iterator[None]:
    """Keep each tracker up to date from a process of its own, which cannot hold training up."""
    followers = []
    try:
        for destination in destinations(config, config.active, folder):
            if on_cluster and sqlite_file(destination.uri):
                folder.say(
                    "Nodes must not share an SQLite store, so MLflow is filled from the login "
                    f"node: by the waiting launcher, or by `rlpipe sync {folder.argument}`."
                )
            else:
                followers.append(_start_follower(folder, destination))
        yield
    finally:
        for follower in followers:
            assert follower.stdin
            follower.stdin.close()  # this tells it to catch up and exit
        for follower in followers:
            follower.wait()


def _start_follower(folder: RunFolder, destination: Destination) -> "subprocess.Popen[bytes]":
    arguments = [str(folder.path), destination.sink, destination.experiment]
    # The child inherits the mask, so it is safe before it can set any handler.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-m", "rlpipe.runs.follower", *arguments],
            stdin=subprocess.PIPE,
            env=os.environ | {"RLPIPE_FOLLOWER_URI": destination.uri},  # it may hold a password
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
