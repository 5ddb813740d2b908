import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import TINY, status_of, steps

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("cli", "api", "worker", "search", "launch", "prepare", "assemble", "training", "identify"),
    *("export", "evaluate", "diagnose", "render", "tracking", "runs", "learn", "env", "physics"),
    *("scene", "robots", "config", "system"),
]


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_the_layers():
    package = ROOT / "rlpipe"
    folders = {file.parent.name for file in package.glob("*/__init__.py")}
    assert folders | {"api", "assemble"} == set(LAYERS)
    for rank, layer in enumerate(LAYERS):
        above = tuple(f"rlpipe.{name}." for name in LAYERS[:rank])
        for file in [*(package / layer).rglob("*.py"), *package.glob(f"{layer}.py")]:
            assert not [name for name in imports_of(file) if f"{name}.".startswith(above)], file


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    files = [*ROOT.glob("rlpipe/**/__init__.py"), *ROOT.glob("tasks/**/__init__.py")]
    folders = {".".join(file.parent.relative_to(ROOT).parts) for file in files}
    assert {re.sub("^tasks", "rlpipe.tasks", name) for name in folders} <= set(listed)


def test_every_import_of_the_package_exists():
    """Many imports are inside functions, and mypy passes over modules that it cannot find."""
    for file in [*ROOT.glob("rlpipe/**/*.py"), *ROOT.glob("tasks/**/*.py")]:
        for name in (name for name in imports_of(file) if name.startswith("rlpipe.")):
            path = ROOT / name.rpartition(".")[0].replace("rlpipe.tasks", "tasks").replace(".", "/")
            assert path.with_suffix(".py").exists() or (path / "__init__.py").exists(), (file, name)


# A sign of some knowledge, a line that shows it, and the only places that may have it.
KNOWLEDGE = [
    (r"""(==|!=|\bin) [(\[]?["'](native|mjx|warp)["']""", 'engine == "mjx"', ["physics"]),
    (
        r"import.*\bppo\b|ppo import|\.ppo\.\w+ import|config\.ppo\b",
        "config.ppo.lr",
        ["learn/ppo", "learn/distill.py"],
    ),
    (
        r"\.self_play\b|\b(SelfPlay|League)\b",
        "from rlpipe.env.self_play.league import League",
        ["env/self_play", "env/factory.py", "evaluate/opponents.py"],
    ),
    (
        r"\.opponent\b|\bleague\b",
        "if config.task.opponent:",
        [
            *("config", "env/self_play", "env/factory.py", "evaluate/opponents.py"),
            *("env/task/world.py", "export/description.py", "export/play/sumo.py"),
            *("cli/eval.py", "runs/migrations.py"),
        ],
    ),
    (
        r"import .*\bConfig\b",
        "from rlpipe.config.schema import Config",
        [
            *("cli", "api.py", "worker", "search", "launch", "prepare", "assemble.py", "config"),
            *("runs", "tracking"),  # these two store and show the config
        ],
    ),
    (r"isinstance\(.*TaskEnv", "isinstance(env, TaskEnv)", []),
    (
        r"import .*\bTaskEnv\b",
        "from rlpipe.env.task.env import TaskEnv",
        ["env/factory.py", "env/self_play"],
    ),
    (
        r"height_scan|torque_speed|joint_pos",
        'obs["joint_pos"]',
        ["env", "export", "identify/comparison.py", "scene/motion/formats.py"],
    ),
    (
        r"\.actuator_biasprm\[.*[12]\]",
        "-model.actuator_biasprm[ids, 1]",
        ["robots/infer/motors.py"],
    ),
    (
        r"scene\.motion\b",
        "from rlpipe.scene.motion.clip import Clip",
        ["scene", "env/playback.py", "evaluate/clips.py", "cli/check.py"],
    ),
    (r"scene\.objects\b", "from rlpipe.scene.objects import tabletop", ["scene"]),
    (r"(import|from) optuna", "import optuna", ["search/optimizer.py"]),
    (r"(import|from) (mlflow|sqlalchemy)", "from mlflow import MlflowClient", ["tracking/mlflow"]),
    (r"(import|from) submitit", "import submitit", ["launch/slurm"]),
    (r"\bsay: Callable|[(,] ?print[,)]", "render(clip, print)", []),
]


@pytest.mark.parametrize(("pattern", "leak", "homes"), KNOWLEDGE)
def test_each_part_keeps_its_knowledge_to_itself(pattern, leak, homes):
    assert re.search(pattern, leak)
    homes = [ROOT / "rlpipe" / home for home in homes]
    assert all(home.exists() for home in homes)
    files = [f for f in ROOT.glob("rlpipe/**/*.py") if not any(map(f.is_relative_to, homes))]
    assert not [file for file in files if re.search(pattern, file.read_text(encoding="utf-8"))]


def test_windows_is_told_what_to_do():
    script = "import runpy, sys; sys.modules['fcntl'] = None\n"
    script += "runpy.run_module('rlpipe', None, '__main__')"
    answer = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert answer.returncode == 2 and "WSL" in answer.stderr and "Traceback" not in answer.stderr


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.check_output(list(map(str, command)), cwd=tmp_path, text=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "rlpipe"
    }
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # The dependencies are borrowed. A path file does not bring along the editable install.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import rlpipe.conf; print(rlpipe.conf.__file__)").startswith(
        str(site)
    )
    run(tmp_path / "env/bin/rlpipe", *TINY, steps(2), "exp_dir=run")
    assert status_of(tmp_path / "run")["state"] == "finished"
