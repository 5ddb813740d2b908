"""Finding a GL back end that works. Each is tried in a process of its own, since it may abort."""

import contextlib
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Iterator

from rlpipe.system.headless import wished_gl

PACKAGES = {
    "egl": "libegl1 libgl1-mesa-dri",
    "osmesa": "libosmesa6",
    "xvfb": "xvfb libgl1 libglx-mesa0",
}


class NoRenderer(Exception):
    """No back end could render. The message says what was tried and what to install."""


def candidates(backend: str) -> list[str]:
    """The back ends to try, in order."""
    if backend != "auto":
        return [backend]
    wanted = wished_gl()
    if wanted:
        return ["xvfb" if wanted in ("glfw", "glx") and not has_display() else wanted]
    return ["cgl"] if sys.platform == "darwin" else list(PACKAGES)


def has_display() -> bool:
    """Whether a window can be opened."""
    return sys.platform == "darwin" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def run_with_gl(backend: str, arguments: list[str], timeout_s: float) -> str:
    """Run the renderer on the first back end that works, and return that back end's name."""
    failures, working = [], False
    for name in candidates(backend):
        try:
            with _environment(name) as environment:
                result = subprocess.run(
                    [sys.executable, "-m", "rlpipe.render.video", *arguments],
                    env=environment,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=timeout_s,
                    start_new_session=True,
                )
            if result.returncode == 0:
                return name
            lines = [line for line in result.stderr.splitlines() if "Error" in line]
            cause = lines[0][:200] if lines else f"exit status {result.returncode}"
            if arguments and _works(name):  # the clip is at fault, so try no other back end
                last = (result.stderr.strip().splitlines() or [cause])[-1]
                failures, working = [f"  {name}: {last[:400]}"], True
                break
        except subprocess.TimeoutExpired:
            cause = f"did not finish within {timeout_s:.0f} s"
        except NoRenderer as error:
            cause = str(error)
        fix = f"apt install {PACKAGES[name]}" if name in PACKAGES else "unset MUJOCO_GL"
        failures.append(f"  {name}: {cause}. Fix: {fix}")
    head = "The renderer works, but failed on this clip" if working else "No renderer works here"
    raise NoRenderer(f"{head}:\n" + "\n".join(failures))


def _works(name: str) -> bool:
    """Whether a back end can render an empty scene."""
    with contextlib.suppress(NoRenderer):
        return bool(run_with_gl(name, [], 60))
    return False


@contextlib.contextmanager
def _environment(name: str) -> Iterator[dict[str, str]]:
    """The environment variables that select a back end. For xvfb, an X server runs meanwhile."""
    environment = {key: value for key, value in os.environ.items() if key != "PYOPENGL_PLATFORM"}
    if name != "xvfb":
        yield environment | {"MUJOCO_GL": name}
        return
    if not shutil.which("Xvfb"):
        raise NoRenderer("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "64x64x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            ready = select.select([server.stdout], [], [], 30)[0]
            number = server.stdout.readline().decode().strip() if ready else ""
            if not number:
                raise NoRenderer("Xvfb did not start")
            yield environment | {"MUJOCO_GL": "glfw", "DISPLAY": f":{number}"}
        finally:
            server.terminate()
