"""The run's lock, and the fast readers of its files."""

import errno
import fcntl
import subprocess

import pytest
import yaml
from tracked_runs import new_run

from rlpipe.config.validate import to_yaml
from rlpipe.config.yaml_files import parse_stored_yaml
from rlpipe.errors import UserError
from rlpipe.prepare.request import parse
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.runs.metrics import read_rows


def test_a_run_is_live_until_its_worker_has_ended_too(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.locked() as lock:
        worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lock.fileno()])
    with worker:
        assert folder.is_live()
        with pytest.raises(Busy), folder.locked(wait_s=0):
            pass
    assert not folder.is_live()


def test_one_probe_does_not_mistake_another_for_the_run(tmp_path):
    with (tmp_path / ".lock").open("w") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        assert not RunFolder(tmp_path).is_live()


def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(UserError, match="mount option flock"), RunFolder(tmp_path).locked():
        pass


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\nb:\n  c: [1, 2]\nd:\n- x\n",
        "# a comment\n---\na: 1\r\nb: 2\r\n",
        "a: 'one\nb: two'\nc: 3\n",
        "a: {x: 1,\nb: 2}\n",
        "a: |\n  text\n\nb: 1\na: 2\n",
        "a: &one [1]\nb: *one\n",
        "- a\n",
        "",
    ],
)
def test_a_config_that_is_parsed_by_sections_has_the_values_of_the_whole(text):
    assert parse_stored_yaml(text) == yaml.safe_load(text)


def test_runs_share_no_values_through_the_cache_of_sections():
    parse_stored_yaml("a: [1]\nseed: 0\n")["a"].append(2)
    assert parse_stored_yaml("a: [1]\nseed: 1\n") == {"a": [1], "seed": 1}


def test_only_finite_numbers_make_a_row_of_metrics(tmp_path):
    bad = ["NaN", "1e999", "9" * 400, '"1"', "null", "[" * 10_000]
    lines = ['\ufeff{"step": 1, "a": 0.1}', *(f'{{"step": 2, "a": {value}}}' for value in bad)]
    (file := tmp_path / "metrics.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
    assert list(read_rows(file)) == [{"step": 1, "a": 0.1}]


def test_a_run_that_moved_to_slurm_resumes_there_with_the_same_settings(tmp_path):
    run = new_run(tmp_path / "run")
    typed = [f"exp_dir={run.path}", "launcher=slurm"]
    moved = parse([*typed, "launcher.partition=long"]).training_config()
    run.launch_file.write_text(to_yaml(moved))
    assert run.resumption.endswith("launcher=slurm")
    assert parse(typed).training_config().launcher == moved.launcher
    assert parse(typed[:1]).training_config().launcher.kind == "local"
