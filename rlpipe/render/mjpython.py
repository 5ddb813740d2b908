"""MuJoCo's window on macOS, which opens only under the interpreter `mjpython`."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from rlpipe.errors import UserError

log = logging.getLogger(__name__)

# mjpython imports mujoco.viewer and sets this, before it runs anything else.
PROBE = "import mujoco.viewer; assert mujoco.viewer._MJPYTHON, 'it did not set the viewer up'"
OTHER_VIEWERS = "play.viewer=browser and play.viewer=video work without it."


def restart_under_mjpython(viewer: str) -> None:
    """On macOS, replace this process by the same command under mjpython, if a window is to open.

    `viewer` is `play.viewer`. Call this first: nothing is cleaned up, and all work is done again.
    """
    wants_window = viewer == "window" or (viewer == "auto" and sys.stdout.isatty())
    under_mjpython = getattr(sys.modules.get("mujoco.viewer"), "_MJPYTHON", None)
    if sys.platform != "darwin" or not wants_window or under_mjpython:
        return
    mjpython = _find()
    if fault := _fault_of(mjpython):
        raise UserError(
            f"On macOS the window needs {mjpython}, which does not start: {fault}\n"
            f"Try a Python from python.org, Homebrew or conda. {OTHER_VIEWERS}"
        )
    log.info("Starting again under mjpython, which the window needs on macOS.")
    os.execv(mjpython, [mjpython, *sys.orig_argv[1:]])


def _find() -> str:
    """This environment's own mjpython. One elsewhere on PATH would not have rlpipe."""
    folders = [
        str(Path(sys.executable).parent),
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    if found := shutil.which("mjpython", path=os.pathsep.join(folders)):
        return found
    from mujoco import __version__

    repair = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps"]
    raise UserError(
        f"On macOS the window needs mjpython, which is not in {folders[0]}. It comes with MuJoCo:\n"
        f"  {shlex.join([*repair, f'mujoco=={__version__}'])}\n{OTHER_VIEWERS}"
    )


def _fault_of(mjpython: str) -> str | None:
    """Why `mjpython` cannot open a window, or None. It is tried before the exec, to give advice."""
    try:
        answer = subprocess.run([mjpython, "-c", PROBE], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (answer.stderr.strip() or f"status {answer.returncode}") if answer.returncode else None
