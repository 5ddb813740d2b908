"""A disk that fills as a trial starts. test_resume.py has one that fills during training."""

import contextlib
import os
import subprocess

import pytest
from support import TINY, require, status_of, steps
from trained_run import command

from rlpipe.launch.local import Slots

STUDY = ["search=optuna", "ppo.lr=interval(1e-4,1e-3)", "search.trials=2", "search.checks=1"]


class Started(Exception):
    pass


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", str(tmp_path)]
    require(subprocess.run(mount, capture_output=True).returncode == 0, "needs to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "-l", str(tmp_path)], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", 0) as file:
        while True:
            file.write(bytes(4096))


@pytest.mark.slow
@pytest.mark.parametrize("space", [["seed=0,1"], STUDY])
def test_the_trial_says_so_and_starts_once_there_is_room(disk, space, monkeypatch, capfd):
    arguments, start = ["-m", *TINY, steps(2), *space, "exp_dir=all"], Slots.start
    fill(disk)
    with contextlib.suppress(OSError):
        command(*arguments, cwd=disk)
    os.remove(disk / "filler")

    monkeypatch.setattr(Slots, "start", lambda *given: (fill(disk), start(*given)))
    assert command(*arguments, cwd=disk)[0] != 0
    errors = capfd.readouterr().err
    assert "is full" in errors and "Traceback" not in errors
    first = min(file.parent for file in disk.glob("all/*/status.json"))
    assert "is full" in status_of(first)["error"] and "outcome" not in status_of(first)
    assert len((disk / "all/.sweep").read_text()) == 32

    def note(_, folder):
        raise Started(folder.path)

    os.remove(disk / "filler")
    monkeypatch.setattr(Slots, "start", note)
    with pytest.raises(Started, match=first.name):
        command(*arguments, cwd=disk)
