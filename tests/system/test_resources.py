"""A container's share of its host: cgroup files laid out as runtimes do, and CPU quotas."""

import os

import joblib
import pytest

from rlpipe.system import cgroups, resources
from rlpipe.system.resources import usable_cores


@pytest.fixture
def container(tmp_path, monkeypatch):
    def make(membership, system, files, root="/"):
        mount = tmp_path / "cgroup fs"
        for name, text in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{text}\n")
        escaped = str(mount).replace(" ", r"\040")
        (tmp_path / "cgroup").write_text(f"5:cpuset:/elsewhere\n{membership}\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/vda rw\n2 1 0:3 {root} {escaped} rw shared:4 - {system}\n"
        )
        return mount

    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    return make


def test_files_are_found_by_controller_nearest_first(container):
    mount = container("3:memory:/a/b", "cgroup cgroup rw,memory", {"x": 1, "a/b/x": 1, "c/x": 1})
    assert cgroups.cgroup_files("memory", "x") == [mount / "a/b/x", mount / "x"]
    assert cgroups.cgroup_files("cpu", "x") == []


def test_a_system_without_cgroups_has_no_files(container):
    assert cgroups.cgroup_files("memory", "memory.max") == []


def test_containers_spread_over_the_cores_of_their_host(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    used = []
    for offset in (0, 0.3, 0.6, 0.999):
        monkeypatch.setattr(resources, "_OFFSET", offset)
        used += usable_cores()
    assert used == list(range(16))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert usable_cores() == [12, 13]


def test_joblibs_limit_bounds_the_cores(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert len(usable_cores()) == 1
