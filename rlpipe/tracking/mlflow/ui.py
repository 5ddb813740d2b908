"""Serving MLflow's web UI on loopback, for a store that is first filled from run folders."""

import json
import logging
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rlpipe.errors import RunFailed, UserError
from rlpipe.system.secrets import masked
from rlpipe.tracking.destinations import destinations
from rlpipe.tracking.mlflow import location
from rlpipe.tracking.mlflow.server_log import LOG_CONFIG
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, cause_of
from rlpipe.tracking.sync import sync_runs

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
QUIET = {
    "PYTHONWARNINGS": "ignore",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}
Plan = dict[str, list[RunReport]]  # the runs of each experiment


def plan_stores(runs: Iterable[RunReport], overrides: Mapping[str, Any]) -> dict[str, Plan]:
    """Group runs by MLflow store and experiment. The latest run's experiment comes last."""
    stores: dict[str, Plan] = {}
    for report in sorted(runs, key=lambda report: report.end_time):
        tracking = report.launch.tracking.model_copy(update=overrides)
        sinks = [sink for sink in tracking.active if sink == "mlflow"]
        for destination in destinations(tracking, sinks, report.folder):
            plan = stores.setdefault(destination.uri, {})
            plan[tracking.experiment] = [*plan.pop(tracking.experiment, []), report]
    return stores


def serve_ui(uri: str, plan: Plan, port: int) -> int:
    """Sync the runs into a store, and serve it until a signal comes. Returns the exit status."""
    _require_free(port)
    file = location.sqlite_file(uri)
    read_only = bool(file and not location.is_writable(file))
    with tempfile.TemporaryDirectory(prefix="rlpipe-ui-") as scratch:
        if file and read_only:
            log.info(f"{file} is read-only, so this shows a copy. Edits in it will not be kept.")
            uri = _copy_store(file, Path(scratch))
        backend, experiment = _fill(uri, plan, remember=not read_only)
        page = f"#/experiments/{experiment}/runs?workflowType=machine_learning"
        return _serve(backend, port, page, Path(scratch))


def _require_free(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise UserError(f"ui.port={port}: {error.strerror}. Choose another port.") from None


def _copy_store(file: Path, scratch: Path) -> str:
    """Copy an SQLite store without its artifacts, which the sync uploads again."""
    from rlpipe.tracking.mlflow.store import ARTIFACTS

    (scratch / ARTIFACTS).mkdir()
    if os.access(file, os.R_OK):
        shutil.copyfile(file, scratch / file.name)
    return str(scratch / file.name)


def _fill(uri: str, plan: Plan, remember: bool) -> tuple[str, str]:
    """Sync the runs. Returns the store's URI for MLflow, and the id of the last experiment."""
    from rlpipe.tracking.mlflow.sink import MlflowSink

    for name, runs in plan.items():
        destination = Destination("mlflow", name, uri)
        sink = MlflowSink(destination, remember)
        try:
            with sink.store.locked():
                experiment = sink.store.experiment(name)
        except Exception as error:  # each of MLflow's back ends fails in its own way
            cause = f"MLflow cannot open {masked(uri, uri=True)}: {cause_of(error)}"
            raise RunFailed(
                f"{cause}\nName another store with tracking.uri; it is filled from the run folders."
            ) from None
        sync_runs(sink, destination, runs)
    return sink.store.uri, experiment


def _serve(uri: str, port: int, page: str, scratch: Path) -> int:
    """Run MLflow's server, and print the page's address once the server answers."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    (logs := scratch / "logging.json").write_text(json.dumps(LOG_CONFIG), encoding="utf-8")
    uvicorn = shlex.join(["--log-level", "warning", "--log-config", str(logs)])
    options = ["--workers", "1", "--uvicorn-opts", uvicorn]
    store = {"MLFLOW_BACKEND_STORE_URI": uri}  # it may hold a password
    log.info("Starting MLflow's server.")
    server = subprocess.Popen(
        [*command, *options],
        env=location.ENVIRONMENT | QUIET | os.environ | store,
    )
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        server.terminate()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, stop)
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.2)
        if server.poll() is None:
            log.info(f"Open http://{HOST}:{port}/{page} (Ctrl-C ends it).")
        server.wait()
    finally:
        server.terminate()
    if not stops and server.returncode:
        raise RunFailed(f"MLflow's server ended with status {server.returncode}; see above.")
    return 128 + stops[0] if stops else 0


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
