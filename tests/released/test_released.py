"""The two promises, tested on runs that released code made. make.py makes them."""

import functools
import json
import re
import shutil
import tarfile
from pathlib import Path

import hydra
import numpy as np
import onnxruntime
import pytest
import yaml
from omegaconf import OmegaConf
from support import SCRATCH, cli, config_of, rows_of, status_of
from trained_run import succeeds

import rlpipe
from rlpipe.cli.main import COMMANDS
from rlpipe.cli.request import Request
from rlpipe.cli.train import trials_of
from rlpipe.config.changes import differences
from rlpipe.config.former_defaults import with_former_defaults
from rlpipe.config.sizing import sized
from rlpipe.config.sources import DEFAULT_SOURCES
from rlpipe.config.validate import flatten, validate
from rlpipe.env.terms import import_target
from rlpipe.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("released")


@functools.cache
def released():
    home = Path(SCRATCH.name, "released")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(home, filter="data")
    return home


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(released(), tmp_path / "lab")


def notes(name):
    return json.loads((released() / "notes.json").read_text())[name]


def outputs(export, seed=0):
    session, rng = onnxruntime.InferenceSession(export / "policy.onnx"), np.random.default_rng(seed)
    feed = {i.name: rng.uniform(-0.3, 0.3, i.shape).astype("f4") for i in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return feed, dict(zip(names, session.run(None, feed), strict=True))


def test_every_documented_command_and_target_exists():
    reference = (released() / "reference.txt").read_text()
    commands = reference.partition("| Command |")[2].partition("\n\n")[0].splitlines()[2:]
    names = {name for row in commands for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert len(names) == 11 and names <= set(COMMANDS)
    targets = {"rlpipe.tasks.walking.foot_height"}
    for module, listed in re.findall(r"^\| `(rlpipe\.[\w.]+)` \|(.*)", reference, re.MULTILINE):
        targets |= {f"{module}.{name}" for name in re.findall(r"`(\w+)`", listed)}
    for file in released().glob("conf/**/*.yaml"):
        targets |= set(re.findall(r"_target_: ([\w.]+)", file.read_text()))
    assert len(targets) > 60 and all(callable(import_target("key", name)) for name in targets)


@pytest.mark.slow
def test_every_choice_and_key_exists():
    for file in released().glob("conf/*/*.yaml"):
        group, choice = file.parent.name, file.stem
        if (group, choice) == ("task", "base"):
            continue
        needs = {"custom": ["robot.path=x"], "wrestlers": ["task=sumo"]}.get(choice, [])
        config = config_of(f"{group}={choice}", *needs)
        values = yaml.safe_load(text := file.read_text())
        values.pop("defaults", None)
        wanted = flatten(values if text.startswith("# @package _global_") else {group: values})
        known = flatten(config.to_dict())
        missing = [key for key, value in wanted.items() if value and key not in known]
        assert not [key for key in missing if not any(k.startswith(key) for k in known)], file
    settings = flatten(yaml.safe_load((released() / "conf/settings.yaml").read_text()))
    assert set(settings) <= set(flatten(config_of().to_dict()))


def test_runs_are_listed_and_a_sweeps_trials_are_found_again(home):
    listing = succeeds("status", "exp_dir=.", cwd=home)
    assert listing.count("finished") >= 5 and "damaged" not in listing
    assert "seed" in succeeds("compare", "exp_dir=sweep", cwd=home)
    trials = sorted(home.glob("sweep/*/metrics.jsonl"))
    before = [file.read_bytes() for file in trials]
    succeeds(*notes("sweep")["command"], cwd=home)
    assert [file.read_bytes() for file in sorted(home.glob("sweep/*/metrics.jsonl"))] == before


def test_a_run_keeps_the_defaults_that_it_began_with(home, monkeypatch):
    def gae_lambda(*more):
        typed = [*notes("walking")["command"], *more]
        (trial,) = trials_of(Request(typed, DEFAULT_SOURCES, False, False, None, None))
        return trial.config.ppo.gae_lambda

    monkeypatch.chdir(home)
    assert gae_lambda() == 0.95
    assert gae_lambda("ppo.gae_lambda=0.85") == gae_lambda("exp_dir=new") == 0.85
    RunFolder("walking").mark_current_format()
    assert gae_lambda() == 0.95


@pytest.mark.parametrize(
    "choices", [["robot=g1"], ["robot=go1"], ["task=walking"], ["task=reach"], ["task=sumo"]]
)
def test_the_former_defaults_are_those_that_were_released(choices):
    former = with_former_defaults(config_of(*choices), choices, 1)
    with hydra.initialize_config_dir(str(released() / "conf"), version_base="1.3"):
        then = validate(OmegaConf.to_container(hydra.compose("config", choices), resolve=True))
    assert not differences(sized(then), sized(former))
    assert then.sizes["cpu"] == former.sizes["cpu"]


def test_a_policy_loads_in_python(home):
    (run, _) = sorted(file.parent for file in home.glob("sweep/*/config.yaml"))
    feed, theirs = outputs(run / "export")
    action, _ = rlpipe.load_policy(run)(np.hstack([feed["position"], feed["velocity"]]))
    np.testing.assert_allclose(action, theirs["action"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["walking", "sumo"])
def test_a_run_evaluates_exports_and_extends(home, name):
    run, expected = home / name, notes(name)["next_row"]
    score, rows = json.loads((run / "eval.json").read_text())["return"], rows_of(run)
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
    assert kept == {key: json.loads(description)[key] for key in kept}

    command = [part for part in notes(name)["command"] if not part.startswith("total_steps")]
    assert "afresh" not in cli(*command, f"total_steps={expected['step']}", cwd=home)
    assert rows_of(run)[:-1] == rows and status_of(run)["format"] == 2
    rollout = ("reward/", "task/", "curriculum/", "league/", "obs_scale/")
    for key in (key for key in expected if key.startswith(rollout)):
        assert rows_of(run)[-1][key] == pytest.approx(expected[key], rel=1e-2, abs=1e-4), key


@pytest.mark.slow
def test_an_incident_replays(home):
    assert "the culprit" in cli("replay", "exp_dir=incident", cwd=home)
