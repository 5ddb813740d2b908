"""Keeping MUJOCO_GL from processes that draw nothing.

MuJoCo loads the library that the variable names at import, and fails if it is missing. So the
command line moves the user's wish to another variable, which only the renderer reads.
"""

import os

WISH = "RLPIPE_GL"


def set_gl_aside() -> None:
    if os.environ.get("MUJOCO_GL") != "disable":
        os.environ[WISH] = os.environ.get("MUJOCO_GL", "")
    os.environ["MUJOCO_GL"] = "disable"


def wished_gl() -> str:
    return os.environ.get(WISH, os.environ.get("MUJOCO_GL", "")).lower()
