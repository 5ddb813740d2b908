"""The processes that follow a run, against real stores and a real server."""

import http.client
import http.server
import signal
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import psutil
import pytest
from support import require, wait_for
from tracked_runs import (
    BATCH,
    add_rows,
    base_config,
    client_of,
    command,
    empty_store,
    finish_run,
    history,
    logged,
    mlflow_server,
    new_run,
    runs_in,
)

from rlpipe.runs.metrics import drop_rows_after
from rlpipe.tracking.destinations import live_tracking
from rlpipe.tracking.follower_start import POLL_S

pytestmark = pytest.mark.xdist_group("trackers")


@pytest.fixture(autouse=True)
def composed_config():
    """Hydra cannot compose in two threads at once, so this fills the cache before they start."""
    base_config()


def followed_run(path, uri, rows=3):
    """A run folder, followed as a supervisor would have it while the rows are written."""
    folder = new_run(path, {"tracking.uri": str(uri)})
    with live_tracking(folder, folder.config().tracking):
        add_rows(folder, 1, rows)
        finish_run(folder, rows, 7.0)
    return folder


def logged_steps(store, folder):
    return [step // BATCH for step, _ in history(client_of(store), folder, "episode/return")]


@pytest.mark.slow
def test_sixteen_runs_start_at_once_on_a_new_store(tmp_path):
    store = tmp_path / "new.db"
    with ThreadPoolExecutor(16) as pool:
        folders = list(
            pool.map(lambda n: followed_run(tmp_path / str(n), f"sqlite:///{store}"), range(16))
        )
    assert [logged_steps(store, folder) for folder in folders] == [[1, 2, 3]] * 16


@pytest.mark.slow
def test_a_silent_server_and_a_locked_store_are_given_up_on_and_synced_later(tmp_path):
    store = empty_store(tmp_path / "store.db")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        sqlite3.connect(store) as holder,
        ThreadPoolExecutor() as pool,
    ):
        holder.execute("BEGIN EXCLUSIVE")
        server = f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"
        paths = tmp_path / "a", tmp_path / "b"
        first, second = pool.map(followed_run, paths, (server, f"sqlite:///{store}"), (400, 3))
    for folder in (first, second):
        log = folder.log_file.read_text()
        assert "rlpipe sync" in log and "secret" not in log
    command("sync", f"exp_dir={first.path}", f"tracking.uri=sqlite:///{store}")
    add_rows(first, 401, 401)
    command("sync", f"exp_dir={tmp_path}", f"tracking.uri=sqlite:///{store}")
    assert logged_steps(store, first) == list(range(1, 402))
    assert logged_steps(store, second) == [1, 2, 3]


class Gateway(http.server.ThreadingHTTPServer):
    """Passes requests on to MLflow's server, but for those that `refuse` gives a status for."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.port, self.uri = port, f"http://127.0.0.1:{self.server_port}"
        self.refuse, self.refused = lambda path: None, []


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.refuse(self.path), b"not now"
        if status:
            self.server.refused.append(self.path)
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            with upstream.getresponse() as response:
                status, answer = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("server")) as port:
        yield port


@pytest.fixture
def gateway(server):
    with Gateway(server) as gateway:
        threading.Thread(target=gateway.serve_forever).start()
        yield gateway
        gateway.shutdown()


def artifacts(client, folder):
    return {item.path for item in client.list_artifacts(logged(client, folder).info.run_id)}


@pytest.mark.slow
def test_a_server_that_limits_the_rate_gets_everything_once(gateway, tmp_path):
    client, began = client_of(f"http://127.0.0.1:{gateway.port}"), []

    def refuse(path):
        """Each kind of request once, and the last one for some seconds."""
        if path.endswith("runs/update"):
            began.append(time.monotonic())
            return 429 if began[-1] - began[0] < 6 else None
        return None if path in gateway.refused else 429

    gateway.refuse = refuse
    run = followed_run(tmp_path / "a", gateway.uri)
    assert len(gateway.refused) > 10 and not run.log_file.exists()
    assert logged(client, run).info.status == "FINISHED"
    assert logged_steps(client.tracking_uri, run) == [1, 2, 3]
    assert artifacts(client, run) == {"config.yaml", "eval.json", "evaluations"}
    query = f"tags.`rlpipe.uid` = '{run.status()['uid']}'"
    assert len(runs_in(client, filter_string=query)) == 1


@pytest.mark.slow
def test_an_upload_that_the_server_refuses_costs_only_that_file(gateway, tmp_path):
    client = client_of(f"http://127.0.0.1:{gateway.port}")
    gateway.refuse = lambda path: 413 if path.endswith("config.yaml") else None
    run = followed_run(tmp_path / "a", gateway.uri)
    assert "config.yaml was not uploaded" in run.log_file.read_text()
    assert logged(client, run).info.status == "FINISHED"
    assert artifacts(client, run) == {"eval.json", "evaluations"}
    gateway.refuse = lambda path: None
    command("sync", f"exp_dir={run.path}")
    assert "config.yaml" in artifacts(client, run)


@pytest.mark.slow
def test_the_follower_outlives_the_signals_that_slurm_sends_to_a_whole_job(server, tmp_path):
    client = client_of(f"http://127.0.0.1:{server}")
    run = new_run(tmp_path / "a", {"tracking.uri": client.tracking_uri})
    run.update_status(state="running", slurm_job="1")
    with live_tracking(run, run.config().tracking, on_cluster=True):
        (follower,) = [p for p in psutil.Process().children() if str(run.path) in p.cmdline()]
        follower.send_signal(signal.SIGUSR2)  # before it has imported anything
        add_rows(run, 1, 2)
        wait_for(lambda: run.status()["mlflow_run_id"], "the first sync")
        assert logged(client, run).info.status == "RUNNING"
        follower.send_signal(signal.SIGTERM)
        follower.send_signal(signal.SIGUSR2)
        add_rows(run, 3, 3)  # and the supervisor dies without a word
    assert logged(client, run).info.status == "KILLED"
    assert logged_steps(client.tracking_uri, run) == [1, 2, 3]


def test_a_follower_imports_nothing_until_a_resumed_run_logs_a_row(tmp_path):
    require(find_spec("tensorboard"), "needs the extra tensorboard")
    run = new_run(tmp_path / "a", {"tracking.sinks": ["tensorboard"]})
    add_rows(run, 1, 3)
    with live_tracking(run, run.config().tracking):
        (follower,) = [p for p in psutil.Process().children() if str(run.path) in p.cmdline()]
        wait_for(lambda: follower.nice() > psutil.Process().nice(), "the follower to start")
        drop_rows_after(run.metrics_file, BATCH)
        time.sleep(3 * POLL_S)
        assert not [m.path for m in follower.memory_maps() if "site-packages" in m.path]
        add_rows(run, 2, 2)
        wait_for((run.path / "tensorboard").exists, "the first sync")
