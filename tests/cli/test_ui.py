import json
import re
import signal
import subprocess
import urllib.request

import psutil
import pytest
import requests
from support import free_port
from tracked_runs import client_of, command, empty_store, finished_run, read_only, runs_in

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trackers")]


def test_a_read_only_project_is_synced_to_another_store(tmp_path):
    finished_run(tmp_path / "project/outputs/a")
    store, rlpipe = empty_store(tmp_path / "mine.db"), read_only(tmp_path / "project")
    refused = subprocess.run([*rlpipe, "sync"], cwd=tmp_path / "project", capture_output=True)
    assert refused.returncode == 1 and b"read-only; name another store" in refused.stderr
    for _ in range(2):
        subprocess.check_call([*rlpipe, "sync", f"tracking.uri={store}"], cwd=tmp_path / "project")
    assert [run.info.status for run in runs_in(client_of(store))] == ["FINISHED"]


def test_ui_shows_a_read_only_project_whose_experiment_was_deleted(tmp_path, monkeypatch):
    home, port = tmp_path / "my%20project", free_port()
    finished_run(home / "outputs/a")
    client = client_of(empty_store(home / "outputs/mlflow.db"))
    monkeypatch.chdir(home)
    command("sync")
    client.delete_experiment(client.get_experiment_by_name("rlpipe").experiment_id)
    line = [*read_only(home), "ui", f"ui.port={port}"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ui:
        try:
            address = next(text for text in ui.stdout if text.startswith("Open"))
            pattern = (
                r"(http://127.0.0.1:\d+)/#/experiments/(\d+)/runs\?workflowType=machine_learning"
            )
            server, experiment = re.search(pattern, address).groups()
            (run,) = client_of(server).search_runs([experiment])
            page = f"{server}/get-artifact?path=eval.json&run_uuid={run.info.run_id}"
            with urllib.request.urlopen(page, timeout=60) as answer:
                assert json.load(answer)["return"] == run.data.metrics["eval/return"] == 7
            presigned = f"{server}/ajax-api/2.0/mlflow/artifacts/presigned-download-url"
            asked = requests.post(presigned, json={"run_id": run.info.run_id, "path": "eval.json"})
            assert "Presigned download is not supported" in asked.text  # as before each preview
            family = psutil.Process(ui.pid).children(recursive=True)
        finally:
            ui.terminate()
        assert "ERROR" not in ui.stdout.read()
    assert ui.returncode == 128 + signal.SIGTERM
    assert psutil.wait_procs(family, timeout=30)[1] == []
