"""Each kind of damage gets its own right answer: recovery, a file set aside, or a refusal."""

import json
import shutil

import pytest
from support import BATCH, assert_same_run, rows_of, status_of, steps, trials_of
from trained_run import COMMAND, command, contents, copy_of_project, refused, succeeds

from rlpipe.config.validate import to_yaml, updated
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.evaluations import final_evaluation, list_evaluations, save_evaluation
from rlpipe.runs.exports import install_export
from rlpipe.runs.folder import RunFolder, find_runs
from rlpipe.search.sweep import sweep_id

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture
def run(tmp_path):
    return copy_of_project(tmp_path)


def as_format_1(run):
    """Takes away what a released run lacks."""
    for name in ("starts", "evaluations"):
        shutil.rmtree(run / name)
    (run / ".status.copy").unlink()
    status = {key: value for key, value in status_of(run).items() if key != "saved_step"}
    (run / "status.json").write_text(json.dumps(status | {"format": 1}))


@pytest.mark.parametrize("lost", [["config.yaml"], ["config.yaml", "launch.yaml"]])
def test_a_lost_config_is_restored(run, lost):
    before = contents(run)
    for name in lost:
        (run / name).unlink()
    assert "another config" in refused("task=walking", "exp_dir=run", cwd=run.parent)
    output = succeeds("exp_dir=run", cwd=run.parent)
    assert "config.yaml is missing" in output and "nothing to do" in output
    assert all(contents(run)[name] == before[name] for name in ("config.yaml", "metrics.jsonl"))


def test_a_run_without_any_copy_of_its_config_is_left_alone(run):
    (run / "config.yaml").unlink(), (run / "launch.yaml").unlink()
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    for arguments in ([], ["task=cartpole"]):
        assert "config.yaml" in refused(*arguments, "exp_dir=run", cwd=run.parent)
    assert contents(run) == before


def test_an_edited_config_is_a_change(run):
    file = run / "config.yaml"
    file.write_text(file.read_text().replace("gamma: 0.9\n", "gamma: 0.5\n"))
    output = refused("exp_dir=run", steps(5), cwd=run.parent)
    assert "ppo.gamma: 0.9 -> 0.5" in output and "delete config.yaml" in output


def test_the_config_of_a_start_that_never_trained_is_neither_an_edit_nor_a_backup(run):
    folder, trained = RunFolder(run), RunFolder(run).config()
    folder.launch_file.write_text(to_yaml(updated(trained, {"ppo.gamma": 0.5})))
    assert recovery.trained_config(folder) == trained
    folder.config_file.unlink()
    assert folder.config().ppo.gamma == trained.ppo.gamma == 0.9


@pytest.mark.parametrize("how", ["deleted", "damaged", "deleted in format 1"])
def test_a_run_that_has_lost_all_checkpoints_does_not_start_again(run, how):
    if how == "damaged":
        for manifest in run.glob("checkpoints/*/manifest.json"):
            manifest.write_text("")
    else:
        shutil.rmtree(run / "checkpoints")
    if "format 1" in how:
        as_format_1(run)
    before = contents(run)
    output = refused("exp_dir=run", steps(8), "accept_changes=true", cwd=run.parent)
    assert "no intact checkpoint" in output and "--config-dir" in output
    assert contents(run) == before


@pytest.mark.parametrize("format_1", [False, True])
def test_a_damaged_status_is_restored(run, format_1):
    RunFolder(run).adopt()
    if format_1:
        as_format_1(run)
    whole, file = status_of(run), run / "status.json"
    file.write_bytes(remains := file.read_bytes()[:-20])
    assert "finished, damaged" in succeeds("status", "exp_dir=.", cwd=run.parent)
    assert file.read_bytes() == remains
    assert "nothing to do" in succeeds("exp_dir=run", cwd=run.parent)
    assert [path.read_bytes() for path in run.glob("damaged-*-status.json")] == [remains]
    assert all(status_of(run)[key] == whole[key] for key in ("state", "step", "final_return"))
    assert status_of(run)["uid"] == whole["uid"]


def test_one_unreadable_run_and_other_programs_files_stop_nothing(run):
    broken = shutil.copytree(run, run.with_name("broken"), ignore=lambda *_: ["checkpoints"])
    (broken / "config.yaml").write_text("{{"), (broken / "launch.yaml").write_text("")
    for index, text in enumerate(['{"uid": 7}', '["uid"]', '{"uid": "a", "format": 1}', "3"]):
        (other := run.with_name(f"other{index}")).mkdir()
        (other / "status.json").write_text(text), (other / "config.yaml").write_text("a: 1")
    table = succeeds("status", "exp_dir=.", cwd=run.parent)
    assert "finished" in table and "broken: Cannot read" in table and len(table.splitlines()) == 5
    assert "broken is left out" in succeeds("compare", "exp_dir=.", cwd=run.parent)
    assert [found.path for found in find_runs(run.parent)] == [run]


def test_a_run_of_a_newer_format_is_refused(run):
    (run / "status.json").write_text(json.dumps({"format": 99, "uid": status_of(run)["uid"]}))
    before = contents(run)
    assert "newer rlpipe" in refused("exp_dir=run", cwd=run.parent)
    assert contents(run) == before


@pytest.mark.slow
def test_a_run_damaged_all_over_goes_on_as_if_it_were_whole(run, tmp_path_factory):
    whole = copy_of_project(tmp_path_factory.mktemp("whole"))
    as_format_1(run)
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(b"".join([lines[0], b"\0 noise\n", *lines[1:]]))
    (run / f"checkpoints/{4 * BATCH}/manifest.json").write_text("{}")
    (run / "model/robot.json").unlink(), (run / "about.json").write_text("[]")
    (run / "export/deploy.py").write_text("mine")
    policy = (run / "export/policy.onnx").read_bytes()
    succeeds("exp_dir=run", steps(5), cwd=run.parent)
    succeeds("exp_dir=run", steps(5), cwd=whole.parent)
    assert_same_run(run, whole)
    assert len(rows_of(run)) == 5 and status_of(run)["format"] == 3
    assert (run / "metrics.dropped.jsonl").read_bytes() == b"\0 noise\n" + lines[-1]
    assert (run / "export/deploy.py").read_text() == "mine"
    assert (run / f"exports/step_{4 * BATCH}/policy.onnx").read_bytes() == policy
    assert {path.name.split("-")[-1] for path in run.glob("damaged-*")} == {"model", "about.json"}
    finals = [record["step"] for _, record in list_evaluations(RunFolder(run))]
    assert finals == [4 * BATCH, 5 * BATCH]
    assert [path.name for path in sorted(whole.glob("starts/*"))] == ["0001", "0002"]


def test_an_edited_model_is_a_change(run):
    scene = run / "model/scene.xml"
    scene.write_text(scene.read_text().replace('timestep="0.02"', 'timestep="0.01"'))
    assert "model/: its files have changed" in refused("exp_dir=run", steps(5), cwd=run.parent)


@pytest.mark.parametrize("format_1", [False, True])
def test_a_later_evaluation_leaves_the_final_scores(run, format_1):
    folder, final = RunFolder(run), json.loads((run / "eval.json").read_text())
    if format_1:
        as_format_1(run)
    later = final | {"return": -1.0, "overrides": ["terrain=rough"]}
    save_evaluation(folder, later)
    assert final_evaluation(folder) == final and json.loads(folder.eval_file.read_text()) == later
    assert [record for _, record in list_evaluations(folder)] == [final, later]
    shutil.rmtree(folder.evaluations)
    assert final_evaluation(folder) == {key: final[key] for key in ("format", "step", "return")}


def test_an_export_of_a_later_step_is_kept_and_an_equal_one_is_not(run):
    before = contents(run / "export")
    assert install_export(shutil.copytree(run / "export", run / ".export"), run / "export") is None
    assert not (run / "exports").exists()
    draft = shutil.copytree(run / "export", run / ".export")
    (draft / "policy.onnx").write_bytes(b"of an earlier step")
    assert contents(install_export(draft, run / "export")) == before


def test_the_export_comes_before_the_curve(run):
    export, curve = ((run / name).stat().st_mtime for name in ("export/policy.json", "curve.png"))
    assert export < curve


def test_pruning_spares_a_checkpoint_with_files_of_the_users(run):
    first, *others = checkpoints.steps_in(run / "checkpoints")
    (run / f"checkpoints/{first}/notes.txt").write_text("the one for the paper")
    checkpoints.prune(run / "checkpoints", keep=1, best=None)
    assert len(others) == 2 and checkpoints.steps_in(run / "checkpoints") == [first, others[-1]]


def test_a_damaged_parent_is_named(run):
    (run / f"checkpoints/{4 * BATCH}/manifest.json").unlink()
    parent = f"init_from=run/checkpoints/{4 * BATCH}"
    assert "is damaged" in refused(parent, "exp_dir=child", cwd=run.parent)


def test_a_sweep_goes_on_without_its_marker_and_past_an_unreadable_trial(run):
    home, sweep = run.parent, run.with_name("sweep")
    arguments = ["-m", *COMMAND, steps(4), "exp_dir=sweep"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        (trial,) = trials_of(arguments)
    sweep.mkdir(), (sweep / ".sweep").write_text("a" * 32)
    shutil.copytree(run, trial.folder.path)
    assert "nothing to do" in succeeds(*arguments, cwd=home)
    identity = status_of(trial.folder.path)["sweep"]
    (sweep / ".sweep").unlink()
    broken = shutil.copytree(
        run, sweep / "broken", ignore=lambda *_: ["checkpoints", "launch.yaml"]
    )
    (broken / "config.yaml").write_text("")
    assert "nothing to do" in succeeds(*arguments, cwd=home) and sweep_id(sweep) == identity

    (home / "lab_units.py").write_text("def gain():\n    return 5\n")
    status, output = command(*arguments, cwd=home)
    assert status == 2 and "task.rewards.calm" in output
