"""The restart under mjpython, with a shell script in its place. Nothing here needs macOS."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from rlpipe.errors import UserError
from rlpipe.render import mjpython

PLAY = """
import sys
from rlpipe.render.mjpython import restart_under_mjpython, sysconfig
sysconfig.get_config_vars()
sys.platform, sys.executable = "darwin", sys.argv[1]
restart_under_mjpython("window")
print("went on")
"""


def install(folder, body):
    (folder / "mjpython").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "mjpython").chmod(0o755)


@pytest.fixture
def mac(tmp_path, monkeypatch):
    system = SimpleNamespace(
        platform="darwin",
        executable=str(tmp_path / "python"),
        modules={},
        stdout=SimpleNamespace(isatty=lambda: False),
    )
    monkeypatch.setattr(mjpython, "sys", system)
    monkeypatch.setattr(mjpython.sysconfig, "get_path", lambda *_: str(tmp_path))
    return system


def test_the_same_command_starts_again_under_the_mjpython_beside_python(tmp_path):
    install(tmp_path, '[ "$1" = -c ] && exit; printf "[%s]" "$@"; exit 7')
    (tmp_path / "play.py").write_text(PLAY)
    arguments = ["-u", f"{tmp_path}/play.py", f"{tmp_path}/python", "exp_dir=a b"]
    answer = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert answer.returncode == 7, answer.stderr
    assert answer.stdout.splitlines()[-1] == "".join(f"[{word}]" for word in arguments)


def test_a_missing_or_broken_mjpython_comes_with_advice(mac, tmp_path):
    with pytest.raises(UserError, match="pip install --force-reinstall --no-deps mujoco=="):
        mjpython.restart_under_mjpython("window")
    install(tmp_path, "echo failed to dlopen libpython >&2; exit 1")
    mac.stdout.isatty = lambda: True
    with pytest.raises(UserError, match=r"(?s)failed to dlopen libpython.*play\.viewer=browser"):
        mjpython.restart_under_mjpython("auto")


def test_nothing_starts_again_without_need(mac, tmp_path):
    install(tmp_path, f"touch '{tmp_path}/started'; exit 1")
    for viewer in ("browser", "video", "auto"):
        mjpython.restart_under_mjpython(viewer)
    mac.modules["mujoco.viewer"] = SimpleNamespace(_MJPYTHON=object())
    mjpython.restart_under_mjpython("window")
    mac.platform, mac.modules = "linux", {}
    mjpython.restart_under_mjpython("window")
    assert not (tmp_path / "started").exists()


def test_mujoco_still_marks_mjpython_in_the_same_place():
    from importlib import metadata

    source = metadata.distribution("mujoco").locate_file("mujoco/viewer.py").read_text()
    assert "isinstance(_MJPYTHON, _MjPythonBase)" in source
