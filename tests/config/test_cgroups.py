"""CPU quotas, in cgroup trees laid out as runtimes do, and in a real cgroup."""

import os
import subprocess
import sys

import pytest
from support import require

from rlpipe.config import cgroups
from rlpipe.config.sizing import usable_cores

V1 = "cgroup cgroup rw,cpu,cpuacct"
V2 = "cgroup2 cgroup2 rw"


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


def v1(folder, quota, period=100000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.mark.parametrize(
    ("membership", "system", "root", "files", "cores"),
    [
        ("0::/", V2, "/", {"cpu.max": "max 100000"}, None),
        ("0::/", V2, "/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", V2, "/", {"cpu.max": "25000 100000"}, 1),
        ("0::/pod/a", V2, "/", {"pod/a/cpu.max": "max 100000", "pod/cpu.max": "125000 50000"}, 3),
        ("0::/../outside", V2, "/", {"cpu.max": "200000 100000"}, 2),
        ("2:cpu,cpuacct:/", V1, "/", v1(".", -1), None),
        ("2:cpu,cpuacct:/pod/a", V1, "/", v1("pod/a", 800000) | v1("pod", 150000), 2),
        ("2:cpu,cpuacct:/docker/1f/a", V1, "/docker/1f", v1(".", -1) | v1("a", 30000, 10000), 3),
    ],
)
def test_the_tightest_quota_counts(container, membership, system, root, files, cores):
    container(membership, system, files, root)
    assert cgroups.cpu_quota() == cores


def test_files_are_found_by_controller_nearest_first(container):
    mount = container("3:memory:/a/b", "cgroup cgroup rw,memory", {"x": 1, "a/b/x": 1, "c/x": 1})
    assert cgroups.cgroup_files("memory", "x") == [mount / "a/b/x", mount / "x"]
    assert cgroups.cgroup_files("cpu", "x") == []


def test_a_system_without_cgroups_has_no_quota(container):
    assert cgroups.cpu_quota() is None


def test_containers_spread_over_the_cores_of_their_host(container, monkeypatch):
    container("0::/", V2, {"cpu.max": "400000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    used = []
    for offset in (0, 0.3, 0.6, 0.999):
        monkeypatch.setattr(cgroups, "_OFFSET", offset)
        used += usable_cores()
    assert used == list(range(16))
    assert cgroups.within_quota([6, 7]) == [6, 7]


@pytest.mark.slow
def test_a_real_quota_bounds_the_cores():
    require(len(usable_cores()) > 1, "needs two cores")
    limits = cgroups.cgroup_files("cpu", "cpu.cfs_quota_us")
    homes = limits or cgroups.cgroup_files("cpu", "cgroup.procs")[-1:]
    require(homes, "needs cgroups")
    group = homes[0].parent / f"rlpipe-test-{os.getpid()}"
    try:
        try:
            group.mkdir()
            (group / ("cpu.cfs_quota_us" if limits else "cpu.max")).write_text("90000")
        except OSError:
            require(False, "needs to make a cpu cgroup")
        code = "from rlpipe.config.sizing import usable_cores; print(len(usable_cores()))"
        join = lambda: (group / "cgroup.procs").write_text(str(os.getpid()))  # noqa: E731
        assert subprocess.check_output([sys.executable, "-c", code], preexec_fn=join) == b"1\n"
    finally:
        if group.exists():
            group.rmdir()
