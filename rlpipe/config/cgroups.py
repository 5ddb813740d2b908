"""The limits that Linux control groups, v1 or v2, put on this process, as in a container."""

import math
import random
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")
# Where on the host's cores this process starts counting. Containers often share pids and seeds.
_OFFSET = random.SystemRandom().random()


def cgroup_files(controller: str, name: str) -> list[Path]:
    """The file of this name in the process's cgroup and in those above it, nearest first.

    `controller` is such as `cpu` or `memory`. The list is empty on a system without cgroups.
    """
    files = [folder / name for folder in _folders(controller)]
    return [file for file in files if file.exists()]


def cpu_quota() -> int | None:
    """How many cores the tightest CPU quota keeps busy, rounded up. None if there is no quota."""
    limits = [file.read_text().split() for file in cgroup_files("cpu", "cpu.max")]
    for file in cgroup_files("cpu", "cpu.cfs_quota_us"):
        limits.append([file.read_text().strip(), file.with_name("cpu.cfs_period_us").read_text()])
    cores = [int(quota) / int(period) for quota, period in limits if quota not in ("max", "-1")]
    return math.ceil(min(cores)) if cores else None


def within_quota(cores: list[int]) -> list[int]:
    """As many of the cores as the quota keeps busy.

    Each process draws its own block of them, or else all the containers of a host would pin their
    trials to its first cores.
    """
    count = min(cpu_quota() or len(cores), len(cores))
    first = count * int(_OFFSET * (len(cores) // count))
    return cores[first : first + count]


def _folders(controller: str) -> Iterator[Path]:
    try:
        memberships = (PROC / "cgroup").read_text(errors="replace").splitlines()
        mounts = (PROC / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    groups: dict[str, PurePosixPath] = {}  # by controller; v2 has one for all, and names none
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for line in mounts:
        place, _, system = (part.split() for part in line.partition(" - "))
        if system[0] == "cgroup" and controller in system[-1].split(","):
            group = groups.get(controller)
        else:
            group = groups.get("") if system[0] == "cgroup2" else None
        if group:
            # A container's mount starts at its own group, which may not be the one named here.
            root, mount = place[3], Path(place[4].replace(r"\040", " "))
            inside = group.is_relative_to(root) and ".." not in group.parts
            below = group.relative_to(root) if inside else PurePosixPath()
            yield from (mount / level for level in (below, *below.parents))
