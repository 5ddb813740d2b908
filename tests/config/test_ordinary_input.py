"""What people type and write without thinking twice."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from begun_runs import begin
from support import config_of
from tracked_runs import command
from trained_run import succeeds

from rlpipe.config.compose import compose
from rlpipe.config.inheritance import for_child
from rlpipe.config.overrides import as_typed, expand, from_mapping
from rlpipe.config.scores import RETURN, defining_values, unequal_parts
from rlpipe.config.sources import Sources
from rlpipe.config.validate import to_yaml
from rlpipe.errors import UserError
from rlpipe.prepare.resume import plan_resumption
from rlpipe.runs.folder import RunFolder

ROOT = Path(__file__).parents[2]


def swept(*typed):
    return [compose(lines) for lines in expand(list(typed), multirun=True)]


@pytest.mark.parametrize(
    "head",
    [
        "---\n# @package _global_\n",
        "# @package _global_\n---\n",
        "# Licence\r\n\r\n--- # mine\r\n# @package _global_\r\n",
        "%YAML 1.1\n---\n# @package _global_\n",
    ],
)
def test_the_package_line_may_follow_dashes_and_comments(tmp_path, head):
    (tmp_path / "task").mkdir()
    file, sources = tmp_path / "task/mine.yaml", Sources(str(tmp_path))
    file.write_text(f"{head}defaults: [cartpole, _self_]\nseed: 7\n")
    assert compose(["task=mine"], sources).seed == 7
    file.write_text(f"{head}seed: [\n")
    with pytest.raises(UserError, match=str(file)):
        compose(["task=mine"], sources)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config", "mine.yaml"])
def test_the_top_file_is_looked_for_in_the_config_dir(tmp_path, name):
    file, sources = (tmp_path / name).with_suffix(".yaml"), Sources(str(tmp_path), name)
    file.write_text("---\ndefaults: [config, {override task: reach}, _self_]\nseed: 7\n")
    assert compose(["ppo.lr=0.5"], sources) == config_of("task=reach", "seed=7", "ppo.lr=0.5")
    file.write_text("seed: 7\ntags: {team: arms}\n")
    assert compose(["task=reach"], sources) == config_of("task=reach", "seed=7", "tags.team=arms")
    file.write_text(to_yaml(config_of("task=sumo")))
    assert compose(["seed=7"], sources) == config_of("task=sumo", "seed=7")
    with pytest.raises(UserError, match=r"no mien\.yaml in"):
        compose([], Sources(str(tmp_path), "mien"))


def test_a_top_file_that_rlpipes_own_hides_is_named(tmp_path):
    for name in ("config.yaml", "settings.yaml"):
        (tmp_path / name).write_text("seed: 7\n")
    output = succeeds("-cd", tmp_path, "--cfg", "job", cwd=tmp_path)
    assert "Add -cn config" in output and "settings.yaml is not read" in output
    assert "\nseed: 0" in output


def test_a_users_choice_replaces_the_built_in_one_of_its_name(tmp_path):
    (tmp_path / "task").mkdir()
    for name in ("push", "reach"):
        text = "# @package _global_\ndefaults: [cartpole, _self_]\ntask: {name: mine}\n"
        (tmp_path / f"task/{name}.yaml").write_text(text)
    sources = Sources(str(tmp_path))
    names = [compose([f"task={name}"], sources).task.name for name in ("push", "reach", "lift")]
    assert names == ["mine", "mine", "lift"] and sources.hidden_files() == []


def test_added_keys_can_be_swept():
    assert [config.seed for config in swept("++seed=1,2")] == [1, 2]
    gains = [config.task.rewards["tilt"].params for config in swept("+task.rewards.tilt.k=1,2")]
    assert gains == [{"k": 1}, {"k": 2}]


@pytest.mark.slow
def test_a_glob_sweeps_over_a_groups_files(tmp_path):
    assert [config.terrain.kind for config in swept("terrain=glob(*)")] == [
        "flat",
        "obstacles",
        "rough",
        "stairs",
    ]
    assert [config.debug.stop_on_nan for config in swept("debug=glob(n*)")] == [True, False]
    counts = [len(swept(f"{group}=glob(*)")) for group in ("robot", "algorithm")]
    assert counts == [7, 2] and len(list(map(compose, expand(["task=glob(*)"], True)))) == 14
    (tmp_path / "task").mkdir(), (tmp_path / "task/cart.yaml").touch()
    found = expand(["task=glob(cart*,exclude=*blind)"], True, Sources(str(tmp_path)))
    assert found == [["task=cart"], ["task=cartpole"]]
    for typed, words in (("seed=glob(*)", "config group"), ("task=glob(x*)", "matches none")):
        with pytest.raises(UserError, match=words):
            expand([typed], True)


def test_under_m_a_comma_separates_paths_unless_escaped_or_quoted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("lr,low/run", "plain", "later,on"):
        (tmp_path / name).mkdir(parents=True)
    assert [config.init_from for config in swept("init_from=lr,low/run")] == ["lr", "low/run"]
    assert "and lr does not exist. For a comma inside a path, write \\," in capsys.readouterr().err
    assert [config.init_from for config in swept("init_from='lr,low/run'")] == ["lr,low/run"]
    configs = swept("init_from=plain,lr\\,low/run,later\\,on", "++exp_dir=a,b", "notes=so, so")
    assert not capsys.readouterr().err
    assert [config.init_from for config in configs] == ["plain", "lr,low/run", "later,on"]
    assert {(config.exp_dir, config.notes) for config in configs} == {("a,b", "so, so")}
    assert len(swept("tracking.uri=sqlite:///a,b/mlflow.db")) == 1


@pytest.mark.parametrize(
    "override",
    [
        "num_envs=true",
        "seed=false",
        "ppo.lr=true",
        "network.actor_layers=[8,true]",
        "robot.kp.a=true",
    ],
)
def test_true_is_no_number(override):
    with pytest.raises(UserError, match="a number, not true or false"):
        config_of(override)


def test_a_command_does_its_work_although_nobody_reads_on(tmp_path):
    script = (
        "from rlpipe.cli import main; import pathlib\n"
        "def chatter(_):\n"
        "    for _ in range(999): print('x' * 999)\n"
        "    pathlib.Path('done').touch()\n"
        "main.run = chatter\n"
        "main.main()"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-c", script], **options) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("first", ["rlpipe", "rlpipe/export/play/loop.py"])
def test_onnxruntime_is_imported_with_its_telemetry_off(tmp_path, first):
    """With it on, the import alone leaves a device id in the user's cache. The hook stops that."""
    script = f"""
import os, runpy, sys
def hook(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os._exit(7 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(hook)
runpy.run_path({str(ROOT / first)!r}) if {first != "rlpipe"} else __import__("rlpipe")
import onnxruntime
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 7


def test_that_switch_keeps_onnxruntime_from_storing_anything(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", "import rlpipe, onnxruntime"], env=os.environ | home, check=True
    )
    assert not list(tmp_path.iterdir())


def test_labels_and_entities_paths_stay_text(tmp_path):
    (file := tmp_path / "a,b.xml").touch()
    typed = ["name=wide, soft feet", "notes='quoted' and more", "tags={ok:true}"]
    (config,) = swept(*typed, f"task.scene.box.path='{file}'")
    assert (config.name, config.notes) == ("wide, soft feet", "'quoted' and more")
    assert config.tags == {"ok": "true"} and config.task.scene["box"].path == str(file)


def test_a_choice_over_a_runs_config_leaves_none_of_the_former_ones_arguments():
    ball = "task.scene=[{name:ball,shape:sphere,size:0.1}]"
    config = compose(["network=mlp", ball], frozen=compose(["network=gru"]))
    assert config.network == compose([]).network and list(config.task.scene) == ["ball"]


@pytest.mark.parametrize(
    "typed", ["robot.path=a b/c,d.xml", "name='null'", "task.env='7'", 'notes="it\'s"', "seed=1"]
)
def test_an_override_is_shown_as_it_was_typed(typed):
    assert as_typed(*expand([typed], False)[0]) == typed


def test_a_robots_name_may_be_quoted(tmp_path):
    (tmp_path / "robot").mkdir()
    (tmp_path / "robot/my-dog.yaml").write_text("defaults: [quadruped, _self_]\nname: dog\n")
    assert compose(from_mapping({"robot": "my-dog"}), Sources(str(tmp_path))).robot.name == "dog"


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--cfg", "job", "-p", "ppo.lr.x"], "no section x"), (["-p", "ppo"], "Add --cfg job")],
)
def test_a_package_that_cannot_be_shown_is_refused(flags, words):
    with pytest.raises(UserError, match=words):
        command("status", *flags)


def test_a_run_resumes_under_another_spelling_of_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ball.xml", "other.xml"):
        Path(name).write_text(
            '<mujoco><worldbody><body pos="0 3 1"><geom size="0.1"/></body></worldbody></mujoco>'
        )

    def config_with(path):
        return config_of("task=cartpole", "device=cpu", f"task.scene.ball.path={path}")

    begin(config_with("ball.xml"), run := RunFolder("run"))
    assert plan_resumption(config_with(tmp_path / "ball.xml"), run).changed_keys == []
    with pytest.raises(UserError, match=r"ball.xml -> other.xml"):
        plan_resumption(config_with("other.xml"), run)


def test_the_returns_of_two_gaits_are_not_comparable():
    rows = [defining_values(config_of(f"robot.gait={gait}")) for gait in ("trot", "walk")]
    assert unequal_parts(RETURN, rows) == ["robot.gait"]


def test_a_warm_start_follows_a_run_that_ended_within_the_ramp_of_a_count():
    ramp = "schedules.ppo.ema_steps={steps:[0,3000],values:[0,1000]}"
    assert for_child(config_of("task=cartpole", "total_steps=1000", ramp)).ppo.ema_steps == 333
