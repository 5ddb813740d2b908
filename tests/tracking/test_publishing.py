"""A run folder is safe to publish, and one from elsewhere is safe to sync. Secrets are made up."""

import base64
import http.server
import json
import os
import subprocess
import threading
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from support import SMALL, cli, require, status_of, steps
from tracked_runs import BATCH, add_incident, base_config, command, empty_store, finished_run

from rlpipe.config.sources import Sources
from rlpipe.launch.summary import summarize
from rlpipe.prepare.base_config import training_config
from rlpipe.prepare.linked_files import replace_copy
from rlpipe.runs import checkpoints
from rlpipe.runs.provenance import starts
from rlpipe.system.console import log_to_file
from rlpipe.tracking.destinations import live_tracking

pytestmark = pytest.mark.xdist_group("trackers")
MARK = "made-up-7f3a9c"  # every secret here holds this


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"HOME": str(tmp_path / "home"), "RLPIPE_CACHE": str(tmp_path / "home/cache")}
    with mock.patch.dict(os.environ, own, WANDB_MODE="offline"):
        yield


class Listener(http.server.BaseHTTPRequestHandler):
    """Refuses every request, and keeps its path and credentials."""

    def do_GET(self):
        kind, _, value = self.headers.get("Authorization", "").partition(" ")
        login = base64.b64decode(value).decode() if kind == "Basic" else value
        self.server.heard.append(f"{self.path} {login}")
        self.send_error(401)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Listener) as listener:
        listener.heard, listener.host = [], f"127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


def leaks(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file() and not file.is_symlink()]
    assert files
    return [str(file) for file in files if MARK.encode() in bytes(file) + file.read_bytes()]


def sync(*arguments, status):
    """As a command of its own, whose variables end with it."""
    with mock.patch.dict(os.environ):
        return command("sync", *arguments, status=status)


def released_run(path, uri):
    """With the secrets that earlier releases wrote into a config."""
    run, values = finished_run(path), base_config().to_dict()
    values["tracking"]["uri"], values["launcher"]["setup"] = uri, [f"unlock {MARK}-setup"]
    for file in (run.config_file, run.launch_file):
        file.write_text(yaml.safe_dump(values))
    return run


@pytest.mark.parametrize(
    "held",
    [
        {"MLFLOW_TRACKING_TOKEN": MARK},
        {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": MARK},
        f"[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = {MARK}\n",
    ],
)
def test_credentials_go_only_to_a_server_that_the_user_has_named(server, held):
    uri = f"http://{server.host}"
    run = finished_run("outputs/theirs", {"tracking.uri": uri})
    if isinstance(held, str):
        Path("home/.mlflow").mkdir(parents=True)
        Path("home/.mlflow/credentials").write_text(held)
    else:
        os.environ.update(held)
    assert "tracking.uri=URI" in sync(status=1)
    with log_to_file(run.log_file), live_tracking(run, run.config().tracking):  # as in a resume
        pass
    assert "MLflow is left out" in run.log_file.read_text() and not server.heard
    for arguments in ([f"tracking.uri={uri}"], []):  # once is enough
        server.heard.clear()
        assert MARK not in sync(*arguments, status=1)
        assert MARK in server.heard[0]
    assert not leaks("home/cache")


def test_a_run_folder_cannot_ask_for_a_variable(server):
    os.environ["ANY"] = MARK
    finished_run("outputs/theirs", {"tracking.uri": f"http://{server.host}/${{oc.env:ANY}}"})
    assert "not sent your ANY" in sync(status=1) and not server.heard


def test_a_store_that_came_with_a_run_cannot_ask_for_the_token(server):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{empty_store(Path('outputs/mlflow.db').resolve())}")
    client.create_experiment("rlpipe", f"http://{server.host}/artifacts")
    finished_run("outputs/theirs")
    os.environ["MLFLOW_TRACKING_TOKEN"] = MARK
    assert "not sent your login" in sync(status=1) and not server.heard


def test_a_released_run_reaches_its_server_and_shows_no_secret(server):
    run = released_run("outputs/old", f"http://me:{MARK}-pw@{server.host}/?any={MARK}-query")
    assert MARK not in sync(status=1) + summarize(run)
    assert f"me:{MARK}-pw" in server.heard[0]


def test_a_new_run_gets_no_secret_with_its_parents_checkpoint():
    run = released_run("old", f"http://me:{MARK}@127.0.0.1")
    notes = {"config": yaml.safe_load(run.config_file.read_text())}
    checkpoints.write(run.checkpoints / "2", 2, {"a": np.ones(1)}, notes)
    replace_copy(Path("parent").resolve(), run.checkpoints / "2")
    assert leaks(run.checkpoints) and not leaks("parent")
    assert checkpoints.Checkpoint.verified(Path("parent")).step == 2


@pytest.mark.parametrize("tracker", ["mlflow", pytest.param("wandb", marks=pytest.mark.slow)])
def test_a_tracker_gets_no_secret_and_nothing_from_outside_the_folder(tracker):
    require(find_spec(tracker), f"needs the extra {tracker}")
    run, private = released_run("outputs/old", f"http://me:{MARK}@127.0.0.1"), Path("private")
    private.mkdir()
    (private / "a.mp4").write_text(MARK)
    run.videos.symlink_to(private.resolve())
    (run.path / "curve.png").symlink_to("../../private/a.mp4")
    (run.path / "own.png").write_text("a picture")
    add_incident(run, "000000000128-nan")
    (run.incidents / "000000000128-nan/report.md").write_text(f"No answer from http://a:{MARK}@b")
    record = {"step": 1, "episodes": 1, "overrides": [f"tracking.uri=http://a:{MARK}@b"]}
    (run.evaluations / "0002-eval-step_1.json").write_text(json.dumps(record))
    if tracker == "mlflow":
        sync(f"tracking.uri={empty_store(Path('store/mlflow.db'))}", status=0)
    else:
        cli("sync", "tracking=wandb", cwd=".", env={"WANDB_API_KEY": MARK.ljust(40, "0")})
    place = Path("store") if tracker == "mlflow" else run.path / "wandb"
    sent = {file.name for file in place.rglob("*") if file.is_file()}
    assert {"config.yaml", "own.png", "report.md", "0002-eval-step_1.json"} <= sent
    assert not leaks(place) and not {"a.mp4", "curve.png"} & sent


@pytest.mark.parametrize("name", ["incidents/1-nan/incident.json", "tensorboard"])
def test_a_record_is_neither_read_nor_written_through_a_link(name):
    require(find_spec("tensorboard"), "needs the extra tensorboard")
    run, private = finished_run("outputs/theirs"), Path("private").resolve()
    private.mkdir() if name == "tensorboard" else private.write_text('{"summary": "mine"}')
    (run.path / name).parent.mkdir(parents=True, exist_ok=True)
    (run.path / name).symlink_to(private)
    assert "leads out of the run's folder" in sync("tracking=tensorboard", status=1)
    assert not list(run.path.glob("tensorboard/*"))


PROJECT = {
    ".env": "LAB=nothing yet\n",
    "unused.py": "",
    "lab.py": "def bonus(state, key):\n    assert key[-5:] == '-term'\n    return state.qpos[0]\n",
    "conf/task/other.yaml": "",
    "conf/task/common.yaml": "# @package _global_\nseed: 3\n",
    "conf/task/lab.yaml": "# @package _global_\ndefaults: [cartpole, common, _self_]\n",
}


def make_project():
    """A repository with secrets in its remote, its ignored files and its uncommitted edits."""
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    remote = ["remote", "add", "origin", f"https://{MARK}-git@127.0.0.1/lab.git"]
    for arguments in (["init", "-q"], remote, ["add", *PROJECT], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *arguments], check=True)
    edits = dict.fromkeys(
        [".env", "unused.py", "conf/task/other.yaml", "conf/my.yaml"], f"# {MARK}"
    )
    edits["lab.py"] = f"API_KEY = '{MARK}-code'"
    edits["conf/task/lab.yaml"] = f"launcher: {{setup: ['export LAB_TOKEN={MARK}-yaml']}}"
    for name, text in edits.items():
        Path(name).write_text(f"{PROJECT.get(name, '')}{text}\n")


def test_a_start_keeps_only_what_the_run_used():
    make_project()
    term = "+task.rewards.x={_target_:lab.bonus,weight:1}"
    config, origin = training_config(["task=lab", term], Sources("conf"))
    start = starts.record_start(finished_run("run"), config, origin.config_files).path
    kept = {str(file.relative_to(start)) for file in start.glob("conf/**/*.yaml")}
    assert kept == {"conf/task/lab.yaml", "conf/task/common.yaml"} and not leaks(start)
    patch = (start / "git.diff").read_text().splitlines()
    assert {line for line in patch if line[:3] == "+++"} == {
        "+++ b/lab.py",
        "+++ b/conf/task/lab.yaml",
    }
    assert "+API_KEY = '***'" in patch


@pytest.mark.slow
def test_no_byte_of_a_trained_run_is_a_secret_and_it_resumes(server):
    require(find_spec("wandb") and find_spec("tensorboard"), "needs wandb and tensorboard")
    make_project()
    os.environ |= {"ANY": f"{MARK}-term", "WANDB_API_KEY": MARK.ljust(40, "0")}
    uri = f"tracking.uri=http://me:{MARK}-pw@{server.host}/?any={MARK}-query"
    term = "+task.rewards.x={_target_:lab.bonus,weight:1,key:${oc.env:ANY}}"
    arguments = ["-cd", "conf", "task=lab", *SMALL[1:], term, uri, "notes=${oc.env:ANY}"]
    output = cli(
        *arguments, "tracking=[mlflow,tensorboard,wandb]", "exp_dir=run", steps(1), cwd="."
    )
    assert f"me:{MARK}-pw" in server.heard[0] and list(Path("run/wandb").rglob("config.yaml"))
    with Path("lab.py").open("a") as file:  # now the term fails, and quotes its argument
        file.write("def fails(state, key):\n    raise KeyError(key)\n")
    output += cli("exp_dir=run", steps(2), "tracking.sinks=[mlflow]", cwd=".")
    assert status_of(Path("run"))["step"] == 2 * BATCH and "MLflow is left out" in output
    failing = ["task.rewards.x._target_=lab.fails", "accept_changes=true", "tracking=none"]
    output += cli("exp_dir=run", steps(3), *failing, cwd=".", status=2)
    assert "KeyError" in Path("run/train.log").read_text()
    assert not leaks("run") and MARK not in output
