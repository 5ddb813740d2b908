"""`rlpipe ui`: the MLflow UI, on loopback."""

import os
import socket
import sys

from rlpipe.cli.request import Request
from rlpipe.config.compose import compose
from rlpipe.errors import UserError
from rlpipe.runs import tracking
from rlpipe.runs.folder import find_runs


def run(request: Request) -> int:
    config = compose(request.overrides, request.sources)
    runs = [
        run
        for run in find_runs(config.exp_dir or "outputs")
        if run.launch_config().tracking.enabled
    ]
    if config.exp_dir and runs and not config.tracking.uri:
        uri = tracking.store_uri(runs[0].launch_config().tracking, runs[0])
    else:
        uri = tracking.store_uri(config.tracking)
    if uri.startswith("http"):
        print(f"These runs are on a server, which has its own UI: {tracking.without_password(uri)}")
        return 0
    port = config.ui.port
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise UserError(f"ui.port={port}: {error.strerror}. Choose another port.") from None
    from rlpipe.cli.sync import sync

    sync(uri, [run for run in runs if tracking.store_uri(run.launch_config().tracking, run) == uri])
    print(f"Starting; open http://127.0.0.1:{port} (Ctrl-C ends it).", flush=True)
    options = [
        "--backend-store-uri",
        uri,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *options,
        "--uvicorn-opts",
        "--log-level warning",
    ]
    os.execve(sys.executable, command, tracking.ENVIRONMENT | quiet | dict(os.environ))
