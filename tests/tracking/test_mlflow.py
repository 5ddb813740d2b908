import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from support import status_of
from tracked_runs import (
    BATCH,
    BEGAN,
    add_incident,
    add_rows,
    base_config,
    client_of,
    command,
    empty_store,
    finish_run,
    finished_run,
    finished_sweep,
    history,
    logged,
    new_run,
    runs_in,
)

from rlpipe.config.validate import to_yaml, updated
from rlpipe.diagnose.incidents import file_incident, incident_folder
from rlpipe.errors import UserError
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import drop_rows_after
from rlpipe.tracking.mlflow.location import store_uri
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, open_sink

pytestmark = pytest.mark.xdist_group("trackers")
STORE = Path("outputs/mlflow.db")


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Of the default store of a project, which is the working directory."""
    store = empty_store(tmp_path / "project" / STORE)
    monkeypatch.chdir(tmp_path / "project")
    return client_of(store)


def relabel(folder, **labels):
    folder.launch_file.write_text(to_yaml(updated(folder.launch_config(), labels)))


def artifact(client, folder, name):
    return Path(client.download_artifacts(logged(client, folder).info.run_id, name))


def test_the_final_evaluation_is_the_last_point_and_a_later_eval_leaves_it(client):
    short, evaluated = finished_run("outputs/short"), new_run("outputs/evaluated")
    add_rows(evaluated, 1, 2, **{"eval/return": 9.0})
    finish_run(evaluated, 2, 9.0)
    command("sync")
    later = {"step": 3 * BATCH, "episodes": 2, "return": -1.0, "overrides": ["terrain=rough"]}
    save_evaluation(short, later)
    command("sync")
    assert history(client, short, "eval/return") == [(3 * BATCH, 7.0)]
    assert history(client, short, "eval/balanced") == [(3 * BATCH, 0.5)]
    assert history(client, evaluated, "eval/return") == [(BATCH, 9.0), (2 * BATCH, 9.0)]
    assert '"return": 7.0' in artifact(client, short, "eval.json").read_text()
    assert len(list(artifact(client, short, "evaluations").iterdir())) == 2
    add_rows(short, 4, 5, **{"eval/return": 8.0})
    finish_run(short, 5, 6.0)
    command("sync")
    assert logged(client, short).data.metrics["eval/return"] == 6.0


def test_the_tests_figures_are_logged_even_if_the_last_row_has_the_final_return(client):
    add_rows(run := new_run("outputs/a"), 1, 2, **{"eval/return": 9.0})
    final = {"step": 2 * BATCH, "episodes": 2, "return": 9.0, "tests": {"walk": {"falls": 3}}}
    save_evaluation(run, final)
    command("sync")
    assert history(client, run, "eval/tests/walk/falls") == [(2 * BATCH, 3.0)]
    assert history(client, run, "eval/return") == [(BATCH, 9.0), (2 * BATCH, 9.0)]


@pytest.mark.parametrize("module", ["sink", "labels", "sweep"])
def test_mlflow_is_imported_with_its_telemetry_off(module):
    """MLflow reads the variable during its import. The hook exits before that import runs."""
    script = f"""
import os, sys
def hook(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "mlflow":
        os._exit(7 if os.environ.get("MLFLOW_DISABLE_TELEMETRY") == "true" else 1)
sys.addaudithook(hook)
import rlpipe.tracking.mlflow.{module}
"""
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 7


def test_a_run_that_is_synced_later_has_its_own_times(client):
    waiting, killed = new_run("outputs/waiting"), new_run("outputs/killed")
    add_rows(killed, 1, 1)
    killed.update_status(state="running")
    command("sync")
    assert [run.info.status for run in runs_in(client)] == ["KILLED"]
    add_rows(waiting, 1, 30)
    finish_run(waiting, 30, 1.0)
    command("sync")
    info = logged(client, waiting).info
    assert (info.start_time, info.end_time) == (BEGAN * 1000, (BEGAN + 300) * 1000)


@pytest.mark.slow
def test_labels_follow_the_folder_until_the_user_edits_them(client):
    tags = {"team": "legs", "old": "1", "a[0]@'": "x' OR 1=1", "mlflow.runName": "no", "..": ""}
    run = finished_run("outputs/a", {"name": "it's <b>", "notes": "first try", "tags": tags})
    command("sync")
    found = logged(client, run)
    assert found.info.run_name == "it's <b>"
    expected = {"mlflow.note.content": "first try", "team": "legs", "a_0___": "x' OR 1=1"}
    assert expected.items() <= found.data.tags.items()
    relabel(run, name="second", tags={"team": "arms"})
    command("sync")
    found = logged(client, run)
    assert (found.info.run_name, found.data.tags["team"]) == ("second", "arms")
    assert "old" not in found.data.tags

    client.update_run(found.info.run_id, name="mine")
    client.set_tag(found.info.run_id, "mlflow.note.content", "my own words")
    client.delete_tag(found.info.run_id, "team")
    relabel(run, name="third", notes="other")
    add_incident(run, "000000000128-nan")
    for _ in range(2):
        command("sync")
        found = logged(client, run)
        assert found.info.run_name == "mine" and "team" not in found.data.tags
        assert found.data.tags["mlflow.note.content"] == "my own words"


@pytest.mark.parametrize(
    ("before", "after"), [("a", "new"), ("seed=0 ppo.lr=0.001", "new"), ("lr=big", "lr=big")]
)
def test_a_run_of_the_first_release_is_found_and_keeps_a_name_of_the_users(client, before, after):
    run = finished_run("outputs/a", {"name": "new"})
    tags = {"rlpipe.uid": run.status()["uid"], "exp_dir": str(run.path)}
    experiment = client.create_experiment(
        "rlpipe", Path("outputs/mlflow-artifacts").resolve().as_uri()
    )
    old = client.create_run(experiment, None, tags, before).info.run_id
    for key, value in {"seed": 0, "ppo.lr": 0.001}.items():
        client.log_param(old, key, value)
    client.log_metric(old, "episode/return", 0.5, step=BATCH)
    client.log_metric(old, "env_steps", BATCH, step=BATCH)
    command("sync")
    assert [(run.info.run_id, run.info.run_name) for run in runs_in(client)] == [(old, after)]
    assert history(client, run, "episode/return") == [(BATCH * n, n / 2) for n in (1, 2, 3)]
    info = client.get_run(old).info
    assert info.end_time - info.start_time == 30_000


def test_incidents_show_in_the_name_and_damaged_files_cost_only_themselves(client):
    hurt, sound = finished_run("outputs/hurt"), finished_run("outputs/sound")
    lost = finished_run("outputs/lost")
    for file in (lost.config_file, lost.launch_file):
        file.write_text("{")
    add_incident(hurt, "000000000128-nan")
    add_incident(hurt, "000000000256-nan")
    (hurt.incidents / "000000000256-nan/incident.json").write_text("[]")
    hurt.provenance_file.write_text('{"versions": 3}')
    first, *rest = hurt.metrics_file.read_text().splitlines(keepends=True)
    odd = ["[]", "{}", "\0\0", '{"step": "x"}', '{"step": 1e300}', '{"step": 999999, "a": 1}']
    odd.insert(0, '{"step": 200, "a[0]@/../": 1, "perf/time": 1e200}')
    hurt.metrics_file.write_text("".join([first, *(f"{line}\n" for line in odd), *rest]))
    output = command("sync")
    assert all(name in output for name in ("about.json", "incident.json", "lost"))
    found = logged(client, hurt)
    assert found.info.run_name == "⚠2 hurt" and found.data.tags["incidents"] == "2"
    assert "` a <b>term</b> gave NaN `" in found.data.tags["mlflow.note.content"]
    assert history(client, hurt, "episode/return") == history(client, sound, "episode/return")
    assert "incidents" not in logged(client, sound).data.tags


@pytest.mark.slow
def test_mlflow_compare_and_the_parent_rank_a_sweep_alike(client):
    trials = finished_sweep(Path("outputs/s"), {(0.1, 0): 2.0, (0.2, 0): 5.0, (0.3, 0): 3.0})
    unfinished = new_run("outputs/s/unfinished", {"ppo.lr": 0.4})
    unfinished.update_status(sweep="5" * 32, name="ppo.lr=0.4 seed=0")
    add_rows(unfinished, 1, 1, **{"eval/return": 4.0})
    add_rows(unfinished, 2, 2)
    add_incident(unfinished, "000000000128-nan")
    command("sync")
    parent = client.get_run(logged(client, trials[0]).data.tags["mlflow.parentRunId"])
    by_mlflow = runs_in(client, order_by=["metrics.`eval/return` DESC"])[:4]

    def order(text):
        return sorted(["0.1", "0.2", "0.3", "0.4"], key=lambda lr: text.index(f"ppo.lr={lr}"))

    expected = ["0.2", "0.4", "0.3", "0.1"]
    assert [run.data.params["ppo.lr"] for run in by_mlflow] == expected
    assert order(command("compare")) == order(parent.data.tags["mlflow.note.content"]) == expected
    assert not {"best", "best_trial"} & parent.data.tags.keys()  # one seed settles nothing
    assert by_mlflow[1].info.run_name == "ppo.lr=0.4 ⚠1 seed=0"
    assert (parent.info.start_time, parent.info.end_time) == (BEGAN * 1000, (BEGAN + 30) * 1000)

    edited = "My notes.\n\n" + parent.data.tags["mlflow.note.content"]
    client.set_tag(parent.info.run_id, "mlflow.note.content", edited)
    finish_run(unfinished, 2, 9.0)
    command("sync", "exp_dir=outputs/s/unfinished")
    notes = client.get_run(parent.info.run_id).data.tags["mlflow.note.content"]
    assert notes.startswith("My notes.") and order(notes) == ["0.4", "0.2", "0.3", "0.1"]
    assert len(runs_in(client)) == 5


def test_a_parent_keeps_notes_below_its_ranking_and_leaves_out_deleted_trials(client):
    scores = {(0.1, 0): 1.0, (0.1, 1): 1.1, (0.2, 0): 9.0, (0.2, 1): 9.1, (0.2, 2): 9.2}
    trials = finished_sweep(Path("outputs/s"), scores)
    command("sync")
    parent = logged(client, trials[0]).data.tags["mlflow.parentRunId"]
    tags = client.get_run(parent).data.tags
    assert "seed=2" in tags["best_trial"] and "± is the half-width" in tags["mlflow.note.content"]
    client.set_tag(
        parent, "mlflow.note.content", tags["mlflow.note.content"] + "\n\n```\nmine\n```"
    )
    client.delete_run(logged(client, trials[-1]).info.run_id)
    command("sync")
    tags = client.get_run(parent).data.tags
    assert tags["best_trial"] == "ppo.lr=0.2 seed=1: 9.1"
    assert tags["mlflow.note.content"].endswith("2 of 2\n```\n\n```\nmine\n```")


def test_a_failed_run_says_why_and_its_report_shows_what_was_uploaded(client, tmp_path):
    run = new_run("outputs/a")
    add_rows(run, 1, 2)
    place = incident_folder(run, "nan", 256)
    for name in ("history.png", "history.npz"):
        (place / name).write_bytes(b"0")
    file_incident(run, "nan", 256, "task.rewards.x", "It was reset.", [], "replay exp_dir=a")
    run.update_status(state="failed", error="Bad values in 5 iterations in a row")
    command("sync")
    notes, name = logged(client, run).data.tags["mlflow.note.content"], f"incidents/{place.name}"
    assert notes.startswith("**This run failed.** ` Bad values in 5") and "rlpipe replay" in notes
    file = client.download_artifacts(logged(client, run).info.run_id, f"{name}/report.md", tmp_path)
    listed = Path(file).read_text().partition("## Evidence")[2].strip().splitlines()
    assert listed[0].endswith("(only in the run's folder)") and listed[1:] == ["- `history.png`"]
    run.update_status(state="running", error=None)
    command("sync")
    assert "failed" not in logged(client, run).data.tags["mlflow.note.content"]


def test_a_deleted_run_stays_deleted_and_a_deleted_experiment_is_made_anew(client):
    run = finished_run("outputs/a")
    command("sync")
    first = logged(client, run).info
    client.delete_run(first.run_id)
    command("sync")
    assert runs_in(client) == []
    for _ in range(2):
        client.delete_experiment(client.get_experiment_by_name("rlpipe").experiment_id)
        assert "was deleted" in command("sync")
        assert [run.info.status for run in runs_in(client)] == ["FINISHED"]
    assert client.get_experiment(first.experiment_id).lifecycle_stage == "deleted"


@pytest.mark.slow
@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_keeps_its_runs_and_artifacts(client, tmp_path, transfer):
    finished_run("outputs/a")
    command("sync")
    os.chdir(tmp_path)
    _artifact_repos_cache.clear()  # as in a new process: MLflow remembers each run's place
    home = Path(transfer(tmp_path / "project", tmp_path / "my%20work é?"))
    command("sync", f"exp_dir={home}")
    run, client = RunFolder(home / "outputs/a"), client_of(home / STORE)
    assert len(runs_in(client)) == 1
    place = logged(client, run).info.artifact_uri
    assert place.startswith((home / "outputs/mlflow-artifacts").as_uri())
    assert artifact(client, run, "config.yaml").exists()
    assert {path.name for path in tmp_path.iterdir()} <= {"project", home.name}
    shutil.rmtree(home / "outputs/mlflow-artifacts")
    command("sync", f"exp_dir={home}")
    assert artifact(client, run, "config.yaml").read_text() == run.config_file.read_text()


@pytest.mark.slow
def test_typed_settings_go_before_the_runs_own(client):
    run = finished_run("outputs/a", {"tracking.experiment": "own"})
    command("sync", "tracking.experiment=other")
    assert len(runs_in(client, "other")) == 1 and client.get_experiment_by_name("own") is None
    plain = empty_store(Path("plain/mlflow.db").resolve())
    command("sync", "tracking.uri=plain")
    assert len(runs_in(client_of(plain), "own")) == 1
    assert status_of(run.path)["mlflow_store"] == str(plain)


def test_what_tracking_uri_may_be(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a b").mkdir()
    (tmp_path / "c%20d").mkdir()
    files = {
        None: "outputs/mlflow.db",
        "runs.db": "runs.db",
        "store": "store/mlflow.db",
        (tmp_path / "a b").as_uri(): "a b/mlflow.db",
        "sqlite:///a%20b/x.db": "a b/x.db",
        "sqlite:///c%2520d/x.db": "c%20d/x.db",
        "c%20d/x.db": "c%20d/x.db",
    }
    assert {uri: store_uri(uri) for uri in files} == {
        u: str(tmp_path / f) for u, f in files.items()
    }
    for uri in ("http://127.0.0.1:5000", "postgresql+psycopg2://me@127.0.0.1/db", "databricks"):
        assert store_uri(uri) == uri
    with pytest.raises(UserError, match="http://localhost:5000"):
        store_uri("localhost:5000")
    with pytest.raises(UserError, match=r"c d, which does not exist.*tracking\.uri=c%20d/x\.db"):
        store_uri("sqlite:///c%20d/x.db")


def test_rows_that_a_resumed_run_rewrites_are_logged_once(client):
    run = new_run("outputs/a", config=base_config("robot=g1"))  # MLflow refuses some of its keys
    sink = open_sink(Destination("mlflow", "rlpipe", str(STORE.resolve())))
    for saved, last, seconds in ((0, 5, 0.5), (2, 4, 0.123456), (4, 8, 0.123456), (8, 9, 1)):
        drop_rows_after(run.metrics_file, saved * BATCH)
        add_rows(run, saved + 1, last, **{"perf/s": seconds})
        sink.sync(RunReport(run))
    assert history(client, run, "episode/return") == [(BATCH * n, n / 2) for n in range(1, 10)]


def test_a_failed_upload_leaves_the_run_finished_and_is_made_up_for(client):
    run = finished_run("outputs/a")
    Path("outputs/mlflow-artifacts").write_text("in the way")
    assert "config.yaml was not uploaded" in command("sync", status=1)
    assert logged(client, run).info.status == "FINISHED"
    Path("outputs/mlflow-artifacts").unlink()
    command("sync")
    assert artifact(client, run, "config.yaml").exists()
