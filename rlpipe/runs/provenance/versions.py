"""What a run was made with: library versions, the git commit and the host."""

import contextlib
import os
import platform
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from rlpipe.system.resources import accelerator_plugins

LIBRARIES = (
    *("rlpipe", "jax", "jaxlib", "mujoco", "mujoco-mjx", "warp-lang", "flax", "optax"),
    *("orbax-checkpoint", "numpy"),
)


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries that affect a run's results."""
    found = {"python": platform.python_version(), **accelerator_plugins()}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def git_commit() -> str | None:
    """The commit of the working directory, or else of rlpipe's checkout; "-dirty" if edited."""
    command = ("describe", "--always", "--abbrev=40", "--dirty", "--exclude=*")
    return _text(_git(Path.cwd(), *command)) or _text(_git(Path(__file__).parent, *command))


def head_at(directory: Path) -> str | None:
    """The commit of the repository around a folder."""
    return _text(_git(directory, "rev-parse", "HEAD"))


def repository_at(directory: Path) -> Path | None:
    """The root of the repository around a folder."""
    root = _text(_git(directory, "rev-parse", "--show-toplevel"))
    return Path(root) if root else None


def diff_at(root: Path, patterns: Sequence[str]) -> bytes:
    """The edits since the last commit to the files that git's pathspecs match, as a patch."""
    options = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
    return _git(root, "diff", *options, "HEAD", "--", *patterns) if patterns else b""


def _git(directory: Path, *arguments: str) -> bytes:
    """The output of a git command. It is empty if git or the repository is missing."""
    try:
        return subprocess.check_output(
            ["git", "--no-optional-locks", *arguments],
            cwd=directory,
            stderr=subprocess.DEVNULL,
            timeout=10,
        )
    except (OSError, subprocess.SubprocessError):
        return b""


def _text(output: bytes) -> str | None:
    return os.fsdecode(output).strip() or None


def describe(devices: list[str]) -> dict[str, Any]:
    """The content of about.json."""
    return {
        "versions": versions(),
        "git_commit": git_commit(),
        "host": platform.node(),
        "devices": devices,
    }
