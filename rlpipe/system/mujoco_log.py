"""Silencing MuJoCo's own log."""

import mujoco


def silence_mujoco() -> None:
    """Keep MuJoCo from printing a diverged simulation, and from writing MUJOCO_LOG.TXT."""
    log = mujoco.MjLogConfig.get()
    log.logto_console = log.logto_file = False
    log.set()
