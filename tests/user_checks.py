"""Terms of `task.tests`, as a user would write them."""

import numpy as np

from rlpipe.evaluate.plain import Worlds
from rlpipe.runs.verdict import Problem


def sag(export, episodes, seconds):
    """A test: m by which the base sinks."""
    worlds = Worlds(export, episodes)
    worlds.commands["velocity"], start = np.zeros((episodes, 3)), worlds.qpos[:, 2]
    for _ in range(round(seconds / export.control_dt)):
        worlds.step()
    return {"sag": np.mean(start - worlds.qpos[:, 2]), "seconds": worlds.data[0].time}


def _tries(trend, task, trial):
    outcome = trial()
    return outcome and Problem("tried", f"It ran {outcome.figures['episodes']} episodes.", "")


def watched(export, episodes):
    return {}


watched.watch = _tries


def broken_test(export, episodes):
    return {"share": episodes / 0}
