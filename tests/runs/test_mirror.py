import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from rlpipe.runs.mirror import Mirror
from support import cli, config_of, mlflow_at, status_of

from rlpipe.config.sizing import sized
from rlpipe.config.validate import to_yaml, updated
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import append_row, drop_rows_after
from rlpipe.runs.tracking import mirrored

CONFIG = sized(config_of("robot=g1"))  # its keys hold characters that MLflow refuses


def new_run(path, uri):
    folder, config = RunFolder(path), updated(CONFIG, {"tracking.uri": uri})
    folder.path.mkdir()
    folder.adopt()
    for file in (folder.config_file, folder.launch_file):
        file.write_text(to_yaml(config))
    return folder, config


def logged_run(path, uri, rows=3):
    """A run folder, mirrored as a supervisor would while the rows are written."""
    folder, config = new_run(path, uri)
    with mirrored(folder, config.tracking):
        for step in range(1, rows + 1):
            append_row(folder.metrics_file, {"step": step, "loss/total": step / 2})
    return folder


def logged_steps(store, folder):
    history = mlflow_at(store).get_metric_history(
        status_of(folder.path)["mlflow_run_id"], "loss/total"
    )
    return [metric.step for metric in history]


@pytest.mark.slow
def test_sixteen_runs_start_at_once_on_a_new_store(tmp_path):
    store = tmp_path / "new.db"
    with ThreadPoolExecutor(16) as pool:
        folders = list(
            pool.map(lambda n: logged_run(tmp_path / str(n), f"sqlite:///{store}"), range(16))
        )
    assert [logged_steps(store, folder) for folder in folders] == [[1, 2, 3]] * 16


def test_a_silent_server_and_a_locked_store_are_given_up_on_and_synced_later(tmp_path):
    store = tmp_path / "store.db"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        first = logged_run(
            tmp_path / "a", f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}", rows=1200
        )
    assert (
        "rlpipe sync" in first.log_file.read_text() and "secret" not in first.log_file.read_text()
    )
    cli("sync", "exp_dir=a", f"tracking.uri=sqlite:///{store}", cwd=tmp_path)
    with sqlite3.connect(store) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        second = logged_run(tmp_path / "b", f"sqlite:///{store}")
    assert "rlpipe sync" in second.log_file.read_text()
    append_row(first.metrics_file, {"step": 1201, "loss/total": 0})
    cli("sync", "exp_dir=.", f"tracking.uri=sqlite:///{store}", cwd=tmp_path)
    assert logged_steps(store, first) == list(range(1, 1202)) and logged_steps(store, second) == [
        1,
        2,
        3,
    ]


def test_rows_that_a_resumed_run_rewrites_are_logged_once(tmp_path):
    folder, store = new_run(tmp_path / "run", None)[0], tmp_path / "store.db"
    mirror = Mirror(f"sqlite:///{store}")
    for saved, last, seconds in ((0, 5, 0.5), (2, 4, 0.123456), (4, 8, 0.123456), (8, 9, 1)):
        drop_rows_after(folder.metrics_file, saved)
        for step in range(saved + 1, last + 1):
            append_row(folder.metrics_file, {"step": step, "loss/total": 0, "perf/s": seconds})
        mirror.sync(folder)
    assert logged_steps(store, folder) == list(range(1, 10))
