import json
import os
import subprocess

import pytest
from support import require
from trained_run import contents, copy_of_project, refused, succeeds

pytestmark = [pytest.mark.xdist_group("lab"), pytest.mark.slow]


@pytest.fixture
def read_only(tmp_path):
    """Root ignores a file's mode, so it takes a mount."""
    run = copy_of_project(tmp_path)
    if os.geteuid():
        lock, unlock = ["chmod", "-R", "a-w", run], ["chmod", "-R", "u+w", run]
    else:
        lock, unlock = ["mount", "--bind", "-o", "ro", run, run], ["umount", "-l", run]
    require(subprocess.run(lock, capture_output=True).returncode == 0, "needs a bind mount")
    yield run
    subprocess.run(unlock, check=True)


def test_results_of_a_read_only_run_go_elsewhere(read_only):
    home, before = read_only.parent, contents(read_only)
    for name in ("eval", "export", "replay"):
        assert "is read-only" in succeeds(name, "exp_dir=run", cwd=home)
    (results,) = home.glob("outputs/read-only/run-*")
    scores = [json.loads((place / "eval.json").read_text()) for place in (results, read_only)]
    assert scores[0]["return"] == pytest.approx(scores[1]["return"])
    assert (results / "export/policy.onnx").read_bytes() == before["export/policy.onnx"]
    assert list(results.glob("incidents/*/replay.md"))
    assert "finished" in succeeds("status", "exp_dir=run", cwd=home)
    assert "cannot write" in refused("exp_dir=run", "total_steps=1024", cwd=home)
