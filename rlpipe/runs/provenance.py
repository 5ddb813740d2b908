"""What a run was made with: library versions, the git commit and the host."""

import contextlib
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from rlpipe.config.sizing import accelerator_plugins

LIBRARIES = (
    *("rlpipe", "jax", "jaxlib", "mujoco", "mujoco-mjx", "warp-lang", "flax", "optax"),
    *("orbax-checkpoint", "numpy"),
)


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), **accelerator_plugins()}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def git_commit() -> str | None:
    """Of the working directory, or else of rlpipe's own checkout."""
    for directory in (Path.cwd(), Path(__file__).parent):
        command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
        try:
            return subprocess.check_output(
                command, cwd=directory, stderr=subprocess.DEVNULL, text=True, timeout=10
            ).strip()
        except (OSError, subprocess.SubprocessError):
            continue
    return None


def describe(devices: list[str]) -> dict[str, Any]:
    return {
        "versions": versions(),
        "git_commit": git_commit(),
        "host": platform.node(),
        "devices": devices,
    }
