"""Users' text and secrets in the sbatch script, against an sbatch that only keeps its input."""

import os
import subprocess
from unittest import mock

import pytest
from support import config_of
from tracked_runs import new_run

from rlpipe.errors import UserError
from rlpipe.launch.slurm import sbatch

MARK = "made-up-7f3a9c"


@pytest.fixture(autouse=True)
def environment(tmp_path):
    (tmp_path / "bin").mkdir()
    programs = {"sbatch": f'cp "$1" "{tmp_path}/spool"; echo Submitted batch job 7', "srun": "env"}
    for name, text in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{tmp_path}/bin:{os.environ['PATH']}", ANY=MARK):
        yield


@pytest.mark.parametrize("trials", [1, 2])
def test_slurm_gets_the_secrets_and_the_folder_does_not(tmp_path, trials):
    config = config_of(
        *("task=cartpole", "launcher=slurm", f"tracking.uri=http://me:{MARK}-pw@127.0.0.1"),
        f"launcher.setup=['export A=${{oc.env:ANY}}','export B_TOKEN={MARK}-b']",
        "launcher.sbatch={comment:'${oc.env:ANY}',export:NONE}",
    )
    home = tmp_path / "sweep"
    runs = [new_run(home / str(number), config=config) for number in range(trials)]
    sbatch.submit(runs, config.launcher, home / "slurm")
    files = [file for file in home.rglob("*") if file.is_file()]
    assert {".sh", ".pkl"} <= {file.suffix for file in files}
    assert not [file for file in files if MARK.encode() in file.read_bytes()]
    assert MARK not in sbatch.script(config.launcher, home, trials)

    script = (tmp_path / "spool").read_text()
    assert f"#SBATCH --comment={MARK}\n" in script and ("--array=0-1" in script) == (trials == 2)
    bare = {"PATH": os.environ["PATH"]}
    seen = subprocess.check_output(["bash", tmp_path / "spool"], env=bare, text=True)
    assert all(text in seen for text in (f"A={MARK}\n", f"B_TOKEN={MARK}-b\n", f"={MARK}-pw\n"))


def test_a_variable_must_be_set_and_cannot_add_a_line(tmp_path):
    config = config_of("task=cartpole", "launcher=slurm", "launcher.sbatch.comment=${oc.env:ANY}")
    runs = [new_run(tmp_path / "run", config=config)]
    os.environ["ANY"] = "a\ntouch b"
    with pytest.raises(UserError, match="one line of text"):
        sbatch.submit(runs, config.launcher, tmp_path / "logs")
    del os.environ["ANY"]
    with pytest.raises(UserError, match=r"launcher\.sbatch needs the environment variable ANY"):
        sbatch.submit(runs, config.launcher, tmp_path / "logs")
    assert not (tmp_path / "spool").exists()


def test_no_folder_or_option_can_add_a_line(tmp_path):
    config = config_of("task=cartpole", "launcher=slurm")
    for name in ("a\ntouch b #", "a\rb", "it's", "%j"):
        with pytest.raises(UserError, match="exp_dir: Slurm cannot log to"):
            sbatch.script(config.launcher, tmp_path / name, 1)
    for key in ("partition", "account", "qos", "constraint", "gres"):
        with pytest.raises(ValueError, match=key):
            config.launcher.model_validate(config.launcher.model_dump() | {key: "a\n"})
    script = sbatch.script(config.launcher, tmp_path / "$(touch b); `touch c` #", 1)
    subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]
