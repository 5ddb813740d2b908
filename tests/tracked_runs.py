"""Run folders written by hand, for tests of what is made of them: trackers and rankings."""

import contextlib
import csv
import functools
import io
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support import SCRATCH, SMALL, config_of, free_port, require, status_of, wait_for

from rlpipe.cli import main
from rlpipe.config.sizing import sized
from rlpipe.config.validate import to_yaml, updated
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import append_row

BEGAN = 1_700_000_000  # each iteration takes 10 s from here on
BATCH = 128


@functools.cache
def base_config(*overrides):
    return sized(config_of(*(overrides or SMALL), "device=cpu"))


def new_run(path, changes=None, config=None):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.adopt()
    text = to_yaml(updated(config or base_config(), changes or {}))
    folder.config_file.write_text(text)
    folder.launch_file.write_text(text)
    return folder


def add_rows(folder, first, last, **extra):
    for number in range(first, last + 1):
        row = {"step": number * BATCH, "episode/return": number / 2, "task/balanced": 0.25}
        times = {"perf/steps_per_s": BATCH / 10, "perf/time": BEGAN + 10 * number}
        append_row(folder.metrics_file, row | times | extra)


def finish_run(folder, iterations, score, balanced=0.5):
    step = iterations * BATCH
    record = {"format": 1, "step": step, "episodes": 2, "return": score, "balanced": balanced}
    save_evaluation(folder, record)
    folder.update_status(state="finished", step=step, final_return=score)


def finished_run(path, changes=None, score=7.0, iterations=3, balanced=0.5, **extra):
    folder = new_run(path, changes)
    add_rows(folder, 1, iterations, **extra)
    finish_run(folder, iterations, score, balanced)
    return folder


def finished_sweep(path, scores):
    """One trial for each (lr, seed). Training returns rank the other way round than the scores."""
    path.mkdir(parents=True, exist_ok=True)
    (path / ".sweep").write_text("a sweep")
    trials = []
    for (lr, seed), score in scores.items():
        changes, returns = {"ppo.lr": lr, "seed": seed}, {"episode/return": -score}
        trials.append(finished_run(path / f"{lr}-{seed}", changes, score, **returns))
        trials[-1].update_status(sweep="5" * 32, name=f"ppo.lr={lr} seed={seed}")
    return trials


def add_incident(folder, name):
    (folder.incidents / name).mkdir(parents=True)
    record = {"kind": "nan", "source": "x", "time": 0, "summary": "a <b>term</b> gave NaN"}
    (folder.incidents / name / "incident.json").write_text(json.dumps(record))


def command(*arguments, status=0):
    """The command line, in this process, which has MLflow imported already."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        assert main.run(list(map(str, arguments))) == status, output.getvalue()
    return output.getvalue()


@functools.cache
def _empty_store():
    from rlpipe.tracking.mlflow.store import Store

    file = Path(tempfile.mkdtemp(dir=SCRATCH.name), "mlflow.db")
    Store(str(file)).client.search_experiments()
    return file


def empty_store(file):
    """Making a store's tables takes seconds, so this is done once."""
    file.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(_empty_store(), file))


def client_of(store):
    from rlpipe.tracking.mlflow.store import Store

    return Store(str(store)).client


def logged(client, folder):
    return client.get_run(status_of(folder.path)["mlflow_run_id"])


def history(client, folder, key):
    points = client.get_metric_history(logged(client, folder).info.run_id, key)
    return sorted((point.step, point.value) for point in points)


def runs_in(client, experiment="rlpipe", **options):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], **options)


@contextlib.contextmanager
def mlflow_server(home):
    """A real tracking server on loopback, which also takes the artifacts. Gives its port."""
    from rlpipe.tracking.mlflow.location import ENVIRONMENT
    from rlpipe.tracking.mlflow.ui import QUIET

    port, store = free_port(), empty_store(home / "server.db")
    options = ["--backend-store-uri", f"sqlite:///{store}", "--workers", "1", "--port", str(port)]
    variables = [f"{key}={value}" for key, value in (ENVIRONMENT | QUIET).items()]
    server = subprocess.Popen(
        ["env", *variables, sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", *options],
        cwd=home,
    )

    def answers():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(answers, "MLflow's server")
        yield port
    finally:
        server.terminate()
        server.wait()


def read_only(path):
    """What to put before a command, so that even root cannot write to `path` in it."""
    script = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && cd "$PWD" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(path)]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    require(works, "needs a mount namespace")
    return [*prefix, sys.executable, "-m", "rlpipe"]


def biped_rows():
    """The first 400 iterations, of 256 x 12 steps, of a 12-joint G1 that goes on to walk."""
    with Path(__file__).with_name("biped_curve.csv").open() as lines:
        rows = [{key: float(text) for key, text in row.items()} for row in csv.DictReader(lines)]
    return [
        row | {"step": 3072 * number, "termination/tipped": 1 - row["termination/time_out"]}
        for number, row in enumerate(rows, 1)
    ]
