"""A run's folder tells how it was made, and makes it again."""

import json
import shutil
import subprocess

import pytest
import yaml
from support import BATCH, assert_same_run, status_of, steps
from trained_run import COMMAND, TASK, TERMS, UNITS, copy_of_project, refused, succeeds

from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance import starts

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_of_project(tmp_path)


def shown(*arguments, cwd):
    return yaml.safe_load(succeeds(*arguments, "--cfg", "job", cwd=cwd))


def test_a_start_keeps_the_users_code_and_configs(run):
    start = run / "starts/0001"
    kept = ("code/lab_terms.py", "code/lab_units.py", "conf/task/lab.yaml")
    assert [(start / name).read_text() for name in kept] == [TERMS, UNITS, TASK]
    assert not list(start.glob("code/jax*")) and not (start / "code/rlpipe/env").exists()
    assert (start / "config.yaml").read_bytes() == (run / "config.yaml").read_bytes()


def test_each_start_keeps_its_commit_and_diff(run):
    def git(*arguments):
        return subprocess.check_output(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments], text=True
        )

    folder, commits = RunFolder(run), []
    git("init", "-q")
    for number in (2, 3):
        git("add", "lab_units.py"), git("commit", "-qm", "Work")
        commits.append(git("rev-parse", "HEAD").strip())
        (run.parent / "lab_units.py").write_text(UNITS.replace("0.1", f"0.{number}"))
        starts.record_start(folder, folder.config())
    later = starts.list_starts(folder)[1:]
    assert [start.record["git"][0]["commit"] for start in later] == commits
    assert "+    return 0.2" in (later[0].path / "git.diff").read_text()


def test_a_file_over_the_limit_is_named_and_still_watched(run, capsys):
    folder, large = RunFolder(run), UNITS + "#" * starts.MAX_FILE_BYTES
    (run.parent / "lab_units.py").write_text(large)
    start = starts.record_start(folder, folder.config())
    assert "code/lab_units.py" in capsys.readouterr().out
    assert not (start.path / "code/lab_units.py").exists()
    (run.parent / "lab_units.py").write_text(large.replace("0.1", "0.2"))
    assert starts.changed_code(start, folder.config())[0] == ["task.rewards.calm (lab_terms.calm)"]


def test_edited_code_is_a_change_like_any_other(run):
    home, folder = run.parent, RunFolder(run)
    (home / "lab_terms.py").write_text(TERMS.replace("qpos[0]", "qpos[1]") + "\n# a remark\n")
    assert "nothing to do" in succeeds("exp_dir=run", cwd=home)
    (home / "lab_units.py").write_text(UNITS.replace("0.1", "0.2"))
    output = refused("exp_dir=run", steps(5), cwd=home)
    assert "task.rewards.calm" in output and "accept_changes=true" in output
    assert "task.rewards.rare_nan" not in output and "starts/0001/code" in output
    assert "task.rewards.calm" in refused("-cd", "run", "-cn", "config", "exp_dir=new", cwd=home)
    with pytest.raises(UserError, match=r"task\.rewards\.calm"):  # as after a requeue
        starts.open_start(folder, folder.config(), leads=True)


@pytest.mark.slow
def test_accepted_code_is_kept_beside_the_old(run):
    home = run.parent
    (home / "lab_units.py").write_text(UNITS.replace("0.1", "0.2"))
    checkpointed = status_of(run)["step"]
    RunFolder(run).update_status(step=checkpointed + 1)  # as a kill leaves it
    output = succeeds("exp_dir=run", steps(5), "accept_changes=true", cwd=home)
    assert f"Accepted changes, from step {checkpointed:,} on" in output
    assert status_of(run)["step"] == 5 * BATCH
    saved = [(run / f"starts/000{n}/code/lab_units.py").read_text() for n in (1, 2)]
    assert saved == [UNITS, UNITS.replace("0.1", "0.2")]
    assert "nothing to do" in succeeds("exp_dir=run", cwd=home)
    assert "may differ" in succeeds(
        "-cd", "run", "launcher=slurm", "launcher.dry_run=true", cwd=home
    )


def test_a_run_without_a_record_of_its_code_resumes(run):
    shutil.rmtree(run / "starts")
    (run.parent / "lab_units.py").write_text(UNITS.replace("0.1", "0.2"))
    assert "nothing to do" in succeeds("exp_dir=run", cwd=run.parent)


@pytest.mark.slow
def test_a_run_is_repeated_from_its_folder(run):
    shutil.rmtree(run.parent / "conf")
    succeeds("--config-dir", "run", "--config-name", "config", "exp_dir=again", cwd=run.parent)
    assert_same_run(run, run.with_name("again"))
    assert shown("-cd", "run", "-cn", "config", cwd=run.parent)["exp_dir"] is None


def test_init_from_alone_starts_from_the_parents_config(run):
    parent = shown("exp_dir=run", cwd=run.parent)
    for source in ("run", f"run/checkpoints/{3 * BATCH}"):
        own = {"init_from": source, "seed": 3, "exp_dir": None, "name": None, "notes": None}
        assert shown(f"init_from={source}", "seed=3", cwd=run.parent) == parent | own | {"tags": []}
    assert shown("init_from=run", "debug=smoke", cwd=run.parent)["total_steps"] is None
    assert shown("init_from=run", "task=reach", cwd=run.parent)["robot"]["name"] == "arm"


@pytest.mark.slow
def test_a_warm_start_names_its_inputs_and_is_repeated_without_its_parent(run):
    added = "+task.observations.actor.clock={_target_:user_terms.clock}"
    changes = [added, "task.observations.actor.velocity=null", steps(2)]
    succeeds("init_from=run", *changes, "exp_dir=child", cwd=run.parent)
    log = (run.with_name("child") / "train.log").read_text()
    assert "Actor inputs added, with no influence yet: clock." in log
    assert "Actor inputs dropped, as if at their mean: velocity." in log
    shutil.rmtree(run)
    succeeds("-cd", "child", "-cn", "config", "exp_dir=again", cwd=run.parent)
    assert_same_run(run.with_name("child"), run.with_name("again"))


def test_labels_show_in_status_and_last_until_changed(run):
    def labels():
        config = RunFolder(run).config()
        assert RunFolder(run).launch_config().name == config.name
        return config.name, config.notes, config.tags

    notes = "low lr (again), see ${log}"
    table = succeeds("status", "exp_dir=run", cwd=run.parent)
    assert all(text in table for text in ("first try", notes, "lab, quick"))
    succeeds(*COMMAND, steps(4), "exp_dir=run", cwd=run.parent)
    assert labels() == ("first try", notes, ["lab", "quick"])
    succeeds("exp_dir=run", "name=second", "tags={team:legs}", cwd=run.parent)
    assert labels() == ("second", notes, {"team": "legs"})
    succeeds("exp_dir=run", "notes=null", "tags.year=2026", cwd=run.parent)
    assert labels() == ("second", None, {"team": "legs", "year": "2026"})
    assert json.loads((run / "eval.json").read_text())["step"] == 4 * BATCH
