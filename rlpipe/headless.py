"""Importing MuJoCo in a process that draws nothing."""

import importlib
import os


def import_mujoco() -> None:
    """MuJoCo loads the GL library that MUJOCO_GL names at import, and fails if it is missing.

    The variable is put back, since the process that renders has to respect it.
    """
    wanted = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "disable"
    try:
        importlib.import_module("mujoco")
    finally:
        if wanted is None:
            del os.environ["MUJOCO_GL"]
        else:
            os.environ["MUJOCO_GL"] = wanted
