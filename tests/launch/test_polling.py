"""How often Slurm is asked. Its answers and the clock are simulated."""

import contextlib
import itertools
import os
from types import SimpleNamespace

import pytest

from rlpipe.launch import local, state
from rlpipe.launch.slurm import queue, sbatch
from rlpipe.runs.files import write_json
from rlpipe.runs.folder import FORMAT, RunFolder


class Site:
    """`events` maps a second to what happens then, and `calls` has the times of squeue's calls."""

    def __init__(self, home):
        self.home, self.now, self.calls, self.events, self.listing = home, 0, [], {}, ""

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 4000, "still waiting"
        for due in sorted(due for due in self.events if due <= self.now):
            self.events.pop(due)()

    def answer(self, command, tries=1):
        self.calls.append(self.now)
        if self.listing is None:
            raise queue.RunFailed("Slurm does not answer squeue")
        return self.listing

    def shows(self, listing):
        return lambda: setattr(self, "listing", listing)

    def run(self, job):
        folder = RunFolder(self.home / job)
        folder.path.mkdir()
        status = {"format": FORMAT, "path": str(folder.path), "slurm_job": job, "step": 0}
        status |= {"state": "interrupted", "restarts": 0, "saved_at_start": -1, "uid": "0" * 32}
        status |= {"worker_pid": None, "mlflow_run_id": None}
        write_json(folder.status_file, status)
        return folder


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    clock = SimpleNamespace(sleep=site.sleep, monotonic=lambda: site.now)
    for module in (queue, sbatch):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(queue, "_latest", queue._Listing())
    monkeypatch.setattr(queue, "ask_slurm", site.answer)
    monkeypatch.setattr(queue.shutil, "which", lambda name: name)
    monkeypatch.setattr(RunFolder, "launch_config", lambda _: SimpleNamespace(steps=100))
    return site


def test_one_call_answers_for_a_whole_sweep(site):
    folders = [site.run(f"7_{index}") for index in range(40)]
    site.listing = "".join(f"7_{index} PENDING\n" for index in range(20, 40))
    for _ in range(3):
        assert [queue.queued_state(f) for f in folders] == [None] * 20 + ["PENDING"] * 20
    assert len(site.calls) == 1
    site.listing = ""
    site.sleep(queue.FRESH_S + 1)
    assert not queue.queued_state(folders[-1])


def test_a_job_submitted_since_the_last_call_is_not_taken_for_gone(site):
    site.listing = "7 RUNNING\n"
    assert queue.queued_state(site.run("7")) == "RUNNING"
    site.listing = "CLUSTER: other\n7 RUNNING\n8 PENDING\n"
    assert queue.queued_state(site.run("8")) == "PENDING"


def test_waiting_asks_once_a_minute_and_still_sees_progress_and_the_end_at_once(site, capsys):
    folder, site.listing = site.run("7"), "7 PENDING\n"
    with contextlib.ExitStack() as job:

        def begin():
            job.enter_context(folder.locked())
            folder.update_status(state="running", saved_at_start=0, step=30)

        def end():
            folder.update_status(state="finished", step=100)
            job.close()

        site.events = {100: begin, 105: lambda: print("at 105 s"), 110: site.shows(None)}
        site.events |= {200: site.shows("7 RUNNING\n"), 400: end, 402: site.shows("7 COMPLETED\n")}
        sbatch.wait([folder])
    assert [time for time in site.calls if time < 400] == [0, 30, 90, 150, 210, 270, 330, 390]
    assert site.now <= 403
    assert capsys.readouterr().out.splitlines()[1:] == [
        "7: job 7 PENDING, 0% done",
        "7: job 7 RUNNING, 30% done",
        "at 105 s",
        "7: job 7 RUNNING, 100% done",
        "7: job 7 COMPLETED, 100% done",
    ]


def test_a_requeued_job_is_asked_about_ever_more_rarely(site):
    folder, site.listing = site.run("7"), "7 PENDING\n"
    folder.update_status(saved_at_start=0)
    site.events = {200: site.shows("7 CANCELLED\n")}
    sbatch.wait([folder])
    assert [b - a for a, b in itertools.pairwise(site.calls)] == [2, 2, 4, 8, 16, 32, 60, 60, 60]


def test_a_run_resumed_on_this_machine_is_not_shown_as_its_cancelled_job(site, monkeypatch):
    folder, site.listing, shown = site.run("7"), "7 CANCELLED\n", []

    def show():
        shown.append(state.current_state(folder, folder.status(), {"7": "CANCELLED"}))

    monkeypatch.setattr(local, "prepare", lambda config, _: config)
    monkeypatch.setattr(local, "Supervisor", lambda *_: SimpleNamespace(run=show))
    show()
    local.run_here("a config", folder)
    assert shown == ["interrupted (job 7 CANCELLED)", "running"]


def test_slurm_is_asked_without_filters_and_where_sbatch_submits(monkeypatch):
    filters = {"SQUEUE_PARTITION": "a", "SINFO_PARTITION": "a", "SBATCH_CLUSTERS": "other"}
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]} | filters)
    seen = queue.ask_slurm(["env"])
    assert "PARTITION" not in seen and "SLURM_CLUSTERS=other" in seen
