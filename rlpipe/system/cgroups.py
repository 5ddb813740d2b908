"""Finding the files of this process's Linux control groups, v1 or v2, as in a container."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def cgroup_files(controller: str, name: str) -> list[Path]:
    """The file of this name in the process's cgroup and in those above it, nearest first.

    `controller` is, for example, `memory`. The list is empty on a system without cgroups.
    """
    files = [folder / name for folder in _folders(controller)]
    return [file for file in files if file.exists()]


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
