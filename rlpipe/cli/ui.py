"""`rlpipe ui`: the MLflow UI, on loopback."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rlpipe.cli.sync import reports, sync, tracking_of, typed_tracking
from rlpipe.config.compose import compose
from rlpipe.errors import RunFailed, UserError
from rlpipe.prepare.request import Request
from rlpipe.runs.folder import find_all_runs
from rlpipe.system.secrets import masked
from rlpipe.tracking.destinations import destinations
from rlpipe.tracking.mlflow import location as location
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, cause_of

HOST = "127.0.0.1"
QUIET = {
    "PYTHONWARNINGS": "ignore",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}
Plan = dict[str, list[RunReport]]  # the runs of each experiment


def run(request: Request) -> int:
    """Sync the runs below exp_dir, and serve their store until Ctrl-C."""
    config, typed = compose(request.overrides, request.sources), typed_tracking(request)
    place = Path(config.exp_dir or "outputs").expanduser()
    folders = find_all_runs(place)
    stores: dict[str, Plan] = {}
    for report in sorted(reports(folders), key=lambda report: report.end_time):
        tracking = tracking_of(report, typed)
        sinks = [sink for sink in tracking.active if sink == "mlflow"]
        for destination in destinations(tracking, sinks, report.folder):
            plan = stores.setdefault(destination.uri, {})
            # The experiment of the latest run goes last: it is the one to open.
            plan[tracking.experiment] = [*plan.pop(tracking.experiment, []), report]
    uri = location.store_uri(config.tracking.uri)
    if stores and uri not in stores and (config.exp_dir or not _exists(uri)):
        uri = next(iter(stores))
    plan = stores.pop(uri, {config.tracking.experiment: []})
    for other in (masked(store, uri=True) for store in stores):
        print(f"Other runs are in {other}: rlpipe ui {shlex.quote(f'tracking.uri={other}')}")
    if any((folder.path / "tensorboard").is_dir() for folder in folders):
        print(f"For TensorBoard: tensorboard --logdir {shlex.quote(str(place))}")
    if uri.startswith("http"):
        print(f"These runs are on a server, which has its own UI: {masked(uri, uri=True)}")
        return 0
    _require_free(config.ui.port)
    with contextlib.ExitStack() as stack:
        file = location.sqlite_file(uri)
        read_only = bool(file and not location.is_writable(file))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rlpipe-ui-")))
        if file and read_only:
            print(f"{file} is read-only, so this shows a copy. Edits in it will not be kept.")
            uri = _copy_store(file, scratch)
        backend, experiment = _fill(uri, plan, remember=not read_only)
        page = f"#/experiments/{experiment}/runs?workflowType=machine_learning"
        return _serve(backend, config.ui.port, page)


def _exists(uri: str) -> bool:
    file = location.sqlite_file(uri)
    return file is None or os.path.exists(file)


def _require_free(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise UserError(f"ui.port={port}: {error.strerror}. Choose another port.") from None


def _copy_store(file: Path, scratch: Path) -> str:
    """The artifacts are not copied: the sync brings them back from the run folders."""
    from rlpipe.tracking.mlflow.store import ARTIFACTS

    (scratch / ARTIFACTS).mkdir()
    if os.access(file, os.R_OK):
        shutil.copyfile(file, scratch / file.name)
    return str(scratch / file.name)


def _fill(uri: str, plan: Plan, remember: bool) -> tuple[str, str]:
    """Gives the store's URI as MLflow takes it, and the id of the last experiment."""
    from rlpipe.tracking.mlflow.sink import MlflowSink

    for name, runs in plan.items():
        destination = Destination("mlflow", name, uri)
        sink = MlflowSink(destination, remember)
        try:
            with sink.store.turn():
                experiment = sink.store.experiment(name)
        except Exception as error:  # each of MLflow's back ends fails in its own way
            cause = f"MLflow cannot open {masked(uri, uri=True)}: {cause_of(error)}"
            raise RunFailed(
                f"{cause}\nName another store with tracking.uri; it is filled from the run folders."
            ) from None
        sync(sink, destination, runs)
    return sink.store.uri, experiment


def _serve(uri: str, port: int, page: str) -> int:
    """The address is printed once it answers."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    options = ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    store = {"MLFLOW_BACKEND_STORE_URI": uri}  # it may hold a password
    print("Starting MLflow's server.", flush=True)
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
            print(f"Open http://{HOST}:{port}/{page} (Ctrl-C ends it).", flush=True)
        server.wait()
    finally:
        server.terminate()
    if not stops and server.returncode:
        raise RunFailed(f"MLflow's server ended with status {server.returncode}; see above.")
    return 128 + stops[0] if stops else 0


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
