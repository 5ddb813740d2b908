"""One small trained run that has every kind of file, for tests to copy and to abuse."""

import contextlib
import functools
import io
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

from support import SCRATCH, TINY, cli, steps

from rlpipe.cli.main import run
from rlpipe.errors import RunFailed, UserError

TERMS = '''"""A user's terms."""

import jax.numpy as jnp

from lab_units import gain


def calm(state):
    return -gain() * jnp.square(state.qvel[0])


def unused(state):
    return state.qpos[0]
'''
UNITS = "def gain():\n    return 0.1\n"
TASK = """---
# @package _global_
defaults: [cartpole, _self_]
task:
  rewards:
    calm: {_target_: lab_terms.calm, weight: 1}
    rare_nan: {_target_: user_terms.nan_root, weight: 0.01}
  events:
    mark: {_target_: user_terms.mark, mode: startup, share: 0.1}
guards: {max_bad_share: 0.2}
"""
COMMAND = ["--config-dir", "conf", "task=lab", *TINY[1:], "checkpoint.every_s=0"]
LABELS = ["name=first try", "notes=low lr (again), see \\${log}", "tags=[lab,quick]"]


@functools.cache
def _home():
    home = Path(SCRATCH.name, "lab")
    (home / "conf/task").mkdir(parents=True)
    (home / "conf/task/lab.yaml").write_text(TASK)
    (home / "lab_terms.py").write_text(TERMS)
    (home / "lab_units.py").write_text(UNITS)
    cli(*COMMAND, *LABELS, steps(4), "exp_dir=run", cwd=home)
    return home


def copy_of_project(place):
    """The user's folder, with code and configs. Gives its run: 4 iterations and a NaN incident."""
    shutil.copytree(_home(), place, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc"))
    return place / "run"


def command(*arguments, cwd):
    """The exit status and output of a command, run in this process to save its imports."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)
    handlers, output = {n: signal.getsignal(n) for n in numbers}, io.StringIO()
    with (
        contextlib.chdir(cwd),
        mock.patch("sys.__stderr__", sys.stderr),  # or absl's logging closes pytest's stream
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)),
    ):
        try:
            status = run(list(map(str, arguments)))
        except (UserError, RunFailed) as error:
            print(f"Error: {error}")
            status = error.exit_code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return status, output.getvalue()


def succeeds(*arguments, cwd):
    status, output = command(*arguments, cwd=cwd)
    assert status == 0, output
    return output


def refused(*arguments, cwd):
    status, output = command(*arguments, cwd=cwd)
    assert status == 2, output
    return output


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
