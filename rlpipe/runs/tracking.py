"""Where a run's MLflow store is, and the process that keeps it up to date."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rlpipe.config.tracking import Tracking
from rlpipe.runs.folder import RunFolder

SQLITE = "sqlite:///"
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # With MLflow's own retries, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def store_uri(config: Tracking, folder: RunFolder | None = None) -> str:
    """The config's, else the environment's, else the file the run used before, else the default."""
    uri = config.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        earlier = folder.status().get("mlflow_store") if folder else None
        uri = SQLITE + (earlier if earlier and Path(earlier).exists() else "outputs/mlflow.db")
    file = sqlite_file(uri)
    return f"{SQLITE}{file}" if file else uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)).expanduser().resolve() if uri.startswith(SQLITE) else None


def without_password(text: str) -> str:
    return re.sub(r"(://[^:/@\s]*):[^@\s]*@", r"\1:***@", text)


@contextlib.contextmanager
def mirrored(folder: RunFolder, config: Tracking, on_cluster: bool = False) -> Iterator[None]:
    """Keep MLflow up to date from a process of its own, so that it can never hold training up."""
    uri = store_uri(config, folder)
    if not config.enabled or (on_cluster and sqlite_file(uri)):
        if config.enabled:
            folder.say(
                "Nodes must not share an SQLite store, so MLflow is filled from the login node: "
                f"by the waiting launcher, or by `rlpipe sync {folder.argument}`."
            )
        yield
        return
    process = subprocess.Popen(
        [sys.executable, "-m", "rlpipe.runs.follower", str(folder.path)],
        stdin=subprocess.PIPE,
        env=os.environ | {"MLFLOW_TRACKING_URI": uri},
        start_new_session=True,
    )
    try:
        yield
    finally:
        process.communicate()  # the end of its input tells it to catch up and exit
