"""The two promises, tested on runs that released code made. make.py makes them."""

import functools
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from support import SCRATCH, cli, config_of, rows_of, status_of, trials_of
from trained_run import contents, refused, succeeds

import rlpipe
from rlpipe.cli.main import COMMANDS
from rlpipe.config import migrate
from rlpipe.config.changes import differences
from rlpipe.config.migrate.commands import SHARES
from rlpipe.config.migrate.recipes import STAGES
from rlpipe.config.targets import import_target
from rlpipe.config.validate import flatten, read_config, validate
from rlpipe.prepare.folder import planned
from rlpipe.prepare.resume import plan_resumption
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import RunFolder, find_all_runs

pytestmark = pytest.mark.xdist_group("released")
FORMATS = [1, 2]
TASKS = [  # those of format 2, each of which has a run of its name
    *("cartpole", "cartpole_blind", "custom", "getup", "imitation", "imitation_blind", "lift"),
    *("playground", "push", "reach", "sumo", "walking", "walking_blind"),
]
# The commands of these runs now mean something else, in these keys.
MEANT_OTHERWISE = {
    "getup": "task.rewards.stride",
    "cartpole_blind": "network.actor._target_",
}
# These keys say the same in other values now. tests/config/test_migrate.py has the values.
RESPELT = [
    *("robot.collisions", "robot.self_collisions", "robot.learns_to_drift"),
    *(f"ppo.{key}" for key in STAGES),
    *(f"task.rewards.{name}.biped_factor" for name in ("foot_height", "stride")),
    "task.observations.hint.gait.mirror",
    *(f"task.commands.velocity.{share}" for share in SHARES),
]


@functools.cache
def released(version):
    home = Path(SCRATCH.name, f"released-{version}")
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(home, filter="data")
    return home


@pytest.fixture
def home(tmp_path, version, monkeypatch):
    home = shutil.copytree(released(version), tmp_path / "lab")
    monkeypatch.chdir(home)
    return home


def notes(version, name):
    return json.loads((released(version) / "notes.json").read_text())[name]


def command_of(version, name):
    """A run's command, without the keys that CHANGELOG.md says to replace."""
    return [
        part for part in notes(version, name)["command"] if part.partition("=")[0] not in RESPELT
    ]


def trained_files(folder):
    """The names of a sweep's or a study's trials, with their metrics."""
    return {run.path.name: run.metrics_file.read_bytes() for run in find_all_runs(folder)}


def outputs(export, seed=0):
    session, rng = onnxruntime.InferenceSession(export / "policy.onnx"), np.random.default_rng(seed)
    feed = {i.name: rng.uniform(-0.3, 0.3, i.shape).astype("f4") for i in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return feed, dict(zip(names, session.run(None, feed), strict=True))


@pytest.mark.parametrize("version", FORMATS)
def test_every_documented_command_and_target_exists(version):
    reference = (released(version) / "reference.txt").read_text()
    commands = reference.partition("| Command |")[2].partition("\n\n")[0].splitlines()[2:]
    names = {name for row in commands for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert len(names) == 11 and names <= set(COMMANDS)
    targets = {"rlpipe.tasks.walking.foot_height"}
    table = reference.rpartition("| Module | Names |\n")[2]
    for module, listed in re.findall(r"^\| `(rlpipe\.[\w.]+)` \|(.*)", table, re.MULTILINE):
        targets |= {f"{module}.{name}" for name in re.findall(r"`(\w+)`", listed)}
    for file in released(version).glob("conf/**/*.yaml"):
        targets |= set(re.findall(r"_target_: ([\w.]+)", file.read_text()))
    targets = {migrate.migrate_config({"_target_": name})["_target_"] for name in targets}
    assert len(targets) > 60 and all(callable(import_target("key", name)) for name in targets)


@pytest.mark.slow
@pytest.mark.parametrize("version", FORMATS)
def test_every_choice_and_key_exists(version):
    own = "task.make._target_=a.b"
    needs = {
        "robot=custom": ["robot.path=x"],
        "robot=wrestlers": ["task=sumo"],
        "robot=none": ["task=custom", own],
        "task=custom": [own],
        "task=playground": ["task.env=x"],
        "task=imitation": ["task.clip=x"],
        "task=imitation_blind": ["task.clip=x"],
        "algorithm=custom": ["algorithm._target_=a.b"],
        "algorithm=distill": ["algorithm.teacher=x"],
    }
    for file in released(version).glob("conf/*/*.yaml"):
        group, choice = file.parent.name, file.stem
        if choice == "base":
            continue
        config = config_of(f"{group}={choice}", *needs.get(f"{group}={choice}", []))
        values = yaml.safe_load(text := file.read_text())
        values = {key: value for key, value in values.items() if key not in ("defaults", "chosen")}
        wanted = flatten(values if text.startswith("# @package _global_") else {group: values})
        known = flatten(config.to_dict())
        if group == "realism":  # it also names a term that only imitation has
            known |= flatten(
                config_of(f"realism={choice}", "task=imitation", "task.clip=x").to_dict()
            )
        missing = [key for key, value in wanted.items() if value and key not in known]
        missing = [k for k in missing if k not in RESPELT and ".observations.hint." not in k]
        assert not [key for key in missing if not any(k.startswith(key) for k in known)], file
    settings = flatten(yaml.safe_load((released(version) / "conf/settings.yaml").read_text()))
    assert set(settings) <= set(flatten(config_of().to_dict()))


@pytest.mark.parametrize("version", FORMATS)
def test_every_stored_config_is_read_with_the_values_that_it_states(version):
    runs = find_all_runs(released(version))
    assert len(runs) == {1: 5, 2: len(TASKS) + 4}[version]
    for run in runs:
        config, stated = run.config(), flatten(yaml.safe_load(run.config_file.read_text()))
        copies = [
            read_config(file) for file in (run.launch_file, *run.starts.glob("*/config.yaml"))
        ]
        copies.append(validate(checkpoints.find(run.path, "latest").notes["config"]))
        assert not recovery.damage(run) and not any(differences(config, copy) for copy in copies)
        assert config.sizes_for is None and config.physics.deterministic is False
        values = flatten(config.to_dict())
        changed = [key for key in stated if key not in values or values[key] != stated[key]]
        rewritten = MEANT_OTHERWISE.get(run.path.name, "") if version == 2 else "network.actor._t"
        changed = [key for key in changed if key not in RESPELT]
        if stated.get("robot.learns_to_drift") is False:
            changed = [key for key in changed if not key.startswith("task.rewards.braking.")]
        assert all(rewritten and key.startswith(rewritten) for key in changed), run.path


@pytest.mark.parametrize("name", ["walking", "walking_blind", "getup", "lift"])
def test_a_stored_config_builds_the_model_that_it_ran_with(name):
    run = RunFolder(released(2) / name)
    with planned(run.config()) as plan:
        assert (plan.model / "scene.xml").read_text() == (run.model / "scene.xml").read_text()


@pytest.mark.parametrize("version", [2])
@pytest.mark.parametrize("name", TASKS)
def test_the_command_that_began_a_run_goes_on_with_it(home, version, name):
    (trial,) = trials_of([f"exp_dir={name}"])
    assert trial.config.task.name == name and plan_resumption(trial.config, trial.folder).finished
    command = command_of(version, name)
    if name in MEANT_OTHERWISE:
        changes = re.findall(r"^  (\S+): .* -> ", refused(*command, cwd=home), re.MULTILINE)
        assert changes and all(key.startswith(MEANT_OTHERWISE[name]) for key in changes)
    else:
        assert "nothing to do" in succeeds(*command, cwd=home)


@pytest.mark.parametrize("version", FORMATS)
def test_runs_are_listed_and_a_sweeps_trials_are_found_again(home, version):
    listing = succeeds("status", "exp_dir=.", cwd=home)
    assert listing.count("finished") >= 5 and "damaged" not in listing
    assert {1: "seed", 2: "caution"}[version] in succeeds("compare", "exp_dir=sweep", cwd=home)
    before, command = trained_files("sweep"), command_of(version, "sweep")
    if version == 2:  # it swept ppo.caution, which is now a reward
        command += ["+task.rewards.caution=null,{_target_:rlpipe.env.rewards.fall,weight:0}"]
    assert succeeds(*command, cwd=home).count("nothing to do") == 2
    assert trained_files("sweep") == before


@pytest.mark.parametrize("version", [2])
def test_a_study_is_found_again_and_its_winner_composes(home, version):
    before, command = trained_files("study"), notes(version, "study")["command"]
    assert "ppo.ema_steps: 0 -> 64" in refused(*command, "ppo.ema_steps=64", cwd=home)
    for _ in range(2):  # the second reads the study.json that the first wrote
        assert "train the winner again" in succeeds(*command, cwd=home)
    assert trained_files("study") == before
    (winner,) = trials_of(["-cd", str(released(version) / "study"), "-cn", "best"])
    assert any(not differences(winner.config, run.config()) for run in find_all_runs("study"))


@pytest.mark.parametrize("version", [2])
def test_commands_find_their_runs_after_a_default_has_changed(home, version, monkeypatch):
    """As if `ppo.gamma`, which the commands had typed, had been the default then."""
    monkeypatch.setitem(migrate.RETUNED, 3, migrate.RETUNED.get(3, {}) | {"ppo.gamma": [0.9]})
    single, study = (
        [part for part in notes(version, name)["command"] if part != "ppo.gamma=0.9"]
        for name in ("cartpole", "study")
    )
    sweep = ["-m", *(part for part in command_of(version, "sweep")[1:] if part != "ppo.gamma=0.9")]
    sweep += ["+task.rewards.caution=null,{_target_:rlpipe.env.rewards.fall,weight:0}"]

    def gammas(*command):
        return [(t.config.ppo.gamma, t.folder.holds_run()) for t in trials_of([*command])]

    RunFolder("cartpole").mark_current_format()
    assert gammas(*single) == [(0.9, True)] and gammas(*sweep) == [(0.9, True)] * 2
    assert gammas(*single, "ppo.gamma=0.98") == [(0.98, True)]
    assert gammas(*single, "exp_dir=new") == [(0.98, False)]
    assert gammas(*sweep, "ppo.gamma=0.96") == [(0.96, False)] * 2
    (home / "mine.yaml").write_text("ppo: {gamma: 0.98}")
    assert gammas(*single, "-cd", ".", "-cn", "mine") == [(0.98, True)]
    for _ in range(2):
        assert "train the winner again" in succeeds(*study, cwd=home)


@pytest.mark.parametrize("version", [2])
def test_a_slurm_run_without_exp_dir_is_found_again(home, version):
    run = shutil.copytree(home / "cartpole", home / "outputs/cartpole-cartpole-0123456789")
    command = [*notes(version, "cartpole")["command"][:-1], "launcher=slurm"]
    assert trials_of(command)[0].folder.path == run
    assert not trials_of([*command, "seed=1"])[0].folder.path.exists()


@pytest.mark.parametrize("version", FORMATS)
def test_a_run_can_be_repeated_or_built_on_and_is_left_as_it_is(home, version):
    before, stored = contents(home / "sumo"), RunFolder("sumo").config()
    for command in (["-cd", "sumo"], ["init_from=sumo"], ["init_from=sumo/checkpoints/128"]):
        (trial,) = trials_of(command)
        assert set(differences(stored, trial.config)) <= {"init_from"}
    assert contents(home / "sumo") == before


@pytest.mark.parametrize("version", [2])
def test_a_policy_whose_class_has_moved_loads(home, version):
    policy = rlpipe.load_policy("cartpole_blind")
    feed, theirs = outputs(home / "cartpole_blind/export")
    action, _ = policy(feed["position"], feed["carry"])
    np.testing.assert_allclose(action, theirs["action"], atol=1e-6)


@pytest.mark.parametrize("version", [1])
def test_a_policy_loads_in_python(home, version):
    (run, _) = sorted(file.parent for file in home.glob("sweep/*/config.yaml"))
    feed, theirs = outputs(run / "export")
    action, _ = rlpipe.load_policy(run)(np.hstack([feed["position"], feed["velocity"]]))
    np.testing.assert_allclose(action, theirs["action"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), [(1, "walking"), (1, "sumo"), (2, "walking")])
def test_a_run_evaluates_and_exports(home, version, name):
    run = home / name
    score = json.loads((run / "eval.json").read_text())["return"]
    described, (_, theirs) = (run / "export/policy.json").read_text(), outputs(run / "export")
    succeeds("eval", f"exp_dir={run}", cwd=home)
    assert json.loads((run / "eval.json").read_text())["return"] == pytest.approx(score, rel=0.02)
    shutil.rmtree(run / "export")
    succeeds("export", f"exp_dir={run}", cwd=home)
    ours, description = outputs(run / "export")[1], (run / "export/policy.json").read_text()
    assert list(ours) == list(theirs)
    for output in ours:
        np.testing.assert_allclose(ours[output], theirs[output], atol=1e-6, err_msg=output)
    kept = {key: value for key, value in json.loads(described).items() if key != "versions"}
    passive = json.loads(description)["passive"]["damping"]  # a controller must now supply it too
    has_servo = np.greater(kept["kp"], 0)  # a torque motor has no kd
    kept["kd"] = pytest.approx((kept["kd"] + has_servo * passive).tolist())
    assert kept == {key: json.loads(description)[key] for key in kept}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"),
    [
        (1, "walking"),
        (1, "sumo"),
        *((2, n) for n in ("walking", "getup", "sumo", "imitation", "lift")),
    ],
)
def test_a_run_extends_as_its_own_release_would_have(home, version, name):
    run, expected = home / name, notes(version, name)["next_row"]
    rows = rows_of(run)
    assert "afresh" not in cli(f"exp_dir={name}", f"total_steps={expected['step']}", cwd=home)
    assert rows_of(run)[:-1] == rows and status_of(run)["format"] == 3
    rollout = ("reward/", "task/", "curriculum/", "league/", "obs_scale/")
    rollout += ("loss/",) if version > 1 else ()
    for key in (key for key in expected if key.startswith(rollout)):
        assert rows_of(run)[-1][key] == pytest.approx(expected[key], rel=1e-2, abs=1e-4), key


@pytest.mark.slow
@pytest.mark.parametrize("version", [1])
def test_an_incident_replays(home, version):
    assert "the culprit" in cli("replay", "exp_dir=incident", cwd=home)
