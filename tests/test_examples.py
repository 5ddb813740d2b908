"""The manual's examples, run as it gives them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_same_run, cli, incidents_of, require_gl, rows_of, status_of

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"^rlpipe (--config-dir .*)$", MANUAL, re.MULTILINE)
OWN = [command for command in COMMANDS if "point_mass" in command]
QUIET = ["render=none", "tracking=none"]

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tmp_path):
    return shutil.copytree(
        ROOT / "examples", tmp_path / "lab", ignore=shutil.ignore_patterns("outputs")
    )


def python(script, *arguments, cwd):
    return subprocess.check_output([sys.executable, script, *arguments], cwd=cwd, text=True)


def test_the_manual_uses_every_example_config():
    for file in ROOT.glob("examples/conf/**/*.yaml"):
        assert any(file.stem in command for command in COMMANDS), file
    assert len((ROOT / "examples/actor_critic.py").read_text().splitlines()) < 100


@pytest.mark.parametrize("command", [command for command in COMMANDS if command not in OWN])
def test_a_command_trains_and_exports(lab, command):
    cli(*shlex.split(command), *QUIET, "debug=smoke", "exp_dir=run", cwd=lab)
    assert status_of(lab / "run")["state"] == "finished" and not incidents_of(lab / "run")
    assert len(rows_of(lab / "run")) == 2 and (lab / "run/export/policy.onnx").exists()


@pytest.mark.parametrize("command", OWN)
def test_the_puck_learns_and_resumes_exactly(lab, command):
    command = [*shlex.split(command), *QUIET]
    cli(*command, "exp_dir=whole", cwd=lab)
    cli(*command, "total_steps=100000", "exp_dir=parts", cwd=lab)
    assert "Resuming" in cli(*command, "total_steps=500000", "exp_dir=parts", cwd=lab)
    assert_same_run(lab / "whole", lab / "parts")
    # Left alone, it stays 0.77 m away on average.
    assert json.loads((lab / "whole/eval.json").read_text())["distance"] < 0.3
    assert (lab / "whole/export/policy.onnx").exists()


def test_the_python_page(lab):
    script = (lab / "python_api.py").read_text()
    shown = re.search("```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    assert set(shown.splitlines()) <= set(script.replace(", *sys.argv[1:]", "").splitlines())
    output = python("python_api.py", *QUIET, "total_steps=200000", cwd=lab)
    here, there = map(float, re.search(r"return: (\S+) here, and (\S+)", output).groups())
    assert here == pytest.approx(there, rel=0.2) and here > 2


def test_another_library_learns_through_gymnasium(lab):
    first, last = re.search(r"from (\S+) to (\S+),", python("gymnasium_skrl.py", cwd=lab)).groups()
    assert float(first) < 2 and float(last) > 4


def test_the_tutorial_teaches_the_default_task_to_walk(tmp_path):
    """Not moving scores 0.6 m/s and 0.5 rad/s."""
    for folder in ("examples", "tasks/models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    lines = "".join(re.findall("```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    check, train, evaluate, export, deploy = (shlex.split(line)[1:] for line in lines)
    assert "No problems found." in cli(*check, cwd=tmp_path)

    output, run = cli(*train, *QUIET, cwd=tmp_path), tmp_path / "outputs/tutorial"
    tests = json.loads((run / "eval.json").read_text())["tests"]
    walk = tests["walk"]
    assert walk["velocity_error"] < 0.2 and walk["yaw_error"] < 0.2 and walk["falls"] <= 1
    assert walk["swing_s"] >= 0.12 and walk["slip"] <= 0.1
    assert [tests[name]["episodes"] for name in ("walk", "swerve", "stand")] == [16, 32, 8]
    assert status_of(run)["verdict"]["result"] != "failed" and "Warning" not in output
    assert f"velocity_error {walk['velocity_error']:.2f}"[:-1] in output.partition("  walk:")[2]

    cli(*evaluate, cwd=tmp_path)
    assert (run / "eval_sweep.png").exists() and (run / "curve.png").exists()
    assert "ONNX and JAX agree" in cli(*export, cwd=tmp_path)
    score = json.loads(python(*deploy, cwd=tmp_path))
    assert score["velocity_error"] < 0.25 and score["fall_share"] <= 0.125
    walked = python("examples/deploy.py", run / "export", cwd=tmp_path)
    assert float(re.match(r"Walked (\S+) m", walked)[1]) > 2
    readme = (run / "export/README.md").read_text()
    assert shlex.join(train[:2]) in readme and tests["stand"]["summary"] in readme


def test_the_notebook_trains_a_reward_of_its_own_that_resumes_from_a_shell(tmp_path):
    require_gl()
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": tmp_path}}
    ).execute()
    shown = [
        out["data"] for cell in notebook.cells for out in cell.get("outputs", []) if "data" in out
    ]
    pages = [data["text/html"] for data in shown if "text/html" in data]
    (bar,) = [page for page in pages if "<progress" in page]
    assert 'value="100"' in bar and sum("<video" in page for page in pages) == 2
    assert any("<img" in page for page in pages) and sum("image/png" in data for data in shown) == 2
    (run,) = tmp_path.glob("outputs/notebook")
    rows = rows_of(run)
    assert rows[-1]["reward/centred"] < 0 and rows[-1]["episode/return"] > 2
    cli(f"exp_dir={run}", f"total_steps={rows[-1]['step'] + 1}", *QUIET, cwd=ROOT)
    assert len(rows_of(run)) == len(rows) + 1 and rows_of(run)[-1]["reward/centred"] < 0
