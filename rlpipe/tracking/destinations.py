"""The trackers of a run, and the processes that keep them up to date while it trains."""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from rlpipe.config.sections.tracking import SinkName, Tracking
from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.system.heartbeat import STOP_SIGNALS
from rlpipe.system.secrets import masked
from rlpipe.tracking.follower_start import size_of
from rlpipe.tracking.mlflow.access import UntrustedServer
from rlpipe.tracking.mlflow.location import sqlite_file, store_uri
from rlpipe.tracking.sinks.sink import TITLES, Destination

log = logging.getLogger(__name__)


def destinations(
    config: Tracking, sinks: Sequence[SinkName], folder: RunFolder | None = None
) -> list[Destination]:
    """Resolve tracker names to destinations. Raises UserError for a missing package.

    MLflow is skipped with a warning if its server is one that the user has not named.
    """
    _require_packages(sinks)
    found = []
    for sink in dict.fromkeys(sinks):
        try:
            uri = store_uri(config.uri, folder) if sink == "mlflow" else ""
            found.append(Destination(sink, config.experiment, uri))
        except UntrustedServer as cause:
            log.warning(
                f"MLflow is left out: {cause}. If that server is yours, name it in full: "
                f"rlpipe sync {folder.argument if folder else ''} tracking.uri=URI"
            )
    return found


def _require_packages(sinks: Sequence[SinkName]) -> None:
    for sink in sinks:
        package = find_spec(sink)
        if package is None or package.origin is None:  # a folder named wandb/ is no package
            raise UserError(
                f"tracking={sink} needs the extra `{sink}`. In rlpipe's folder, run: "
                f"{shlex.quote(sys.executable)} -m pip install '.[{sink}]'\n"
                "Or choose tracking=mlflow or tracking=none."
            )


def require_trackers(config: Tracking) -> None:
    """Raise UserError for a missing extra or a malformed URI, before anything starts."""
    _require_packages(config.active)
    if "mlflow" in config.active:
        with contextlib.suppress(UntrustedServer):  # the run itself warns of this
            store_uri(config.uri, None)


def describe(destination: Destination) -> str:
    """The tracker's name in a message."""
    place = f" at {masked(destination.uri, uri=True)}" if destination.uri else ""
    return TITLES[destination.sink] + place


def sync_in_subprocess(place: Path, quiet: bool = False) -> None:
    """Run `rlpipe sync` on a folder, in a process whose failure does not affect the caller."""
    command = [sys.executable, "-m", "rlpipe", "sync", *shlex.split(RunFolder(place).argument)]
    subprocess.run(command, check=False, stdout=subprocess.DEVNULL if quiet else None)


@contextlib.contextmanager
def live_tracking(folder: RunFolder, config: Tracking, on_cluster: bool = False) -> Iterator[None]:
    """Copy the run to each tracker during the block, from one follower process per tracker."""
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
    arguments = [str(folder.metrics_file), str(size_of(folder.metrics_file))]
    arguments += [str(folder.path), destination.sink, destination.experiment]
    # The child inherits the signal mask, which protects it until it has set its handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-m", "rlpipe.tracking.follower_start", *arguments],
            stdin=subprocess.PIPE,
            env=os.environ | {"RLPIPE_FOLLOWER_URI": destination.uri},  # it may hold a password
            process_group=0,  # in a session of its own, Linux would ignore its niceness
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
