"""Hiding MUJOCO_GL from processes that do not render.

MuJoCo loads the library that the variable names at import, and fails if it is missing. So the
command line moves the user's choice to RLPIPE_GL, which only the renderer reads.
"""

import os

CHOSEN_GL = "RLPIPE_GL"


def set_gl_aside() -> None:
    """Move the value of MUJOCO_GL to RLPIPE_GL, and disable MuJoCo's OpenGL."""
    if os.environ.get("MUJOCO_GL") != "disable":
        os.environ[CHOSEN_GL] = os.environ.get("MUJOCO_GL", "")
    os.environ["MUJOCO_GL"] = "disable"


def wished_gl() -> str:
    """The OpenGL back end that the user chose with MUJOCO_GL, or an empty string."""
    return os.environ.get(CHOSEN_GL, os.environ.get("MUJOCO_GL", "")).lower()
