"""Checkpoints on a disk that is slower than training."""

import threading

import numpy as np
from support import config_of

from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.training.saver import Saver


class Slow:
    """An array that takes until it is released to arrive from its device."""

    def __init__(self):
        self.asked, self.released = threading.Event(), threading.Event()

    def __array__(self, *_, **__):
        self.asked.set()
        assert self.released.wait(60)
        return np.ones(3)


def test_saving_never_waits_and_drops_only_what_is_neither_newest_nor_best(tmp_path):
    folder, slow = RunFolder(tmp_path / "run"), Slow()
    folder.path.mkdir()
    folder.adopt()
    folder.metrics_file.touch()
    saver = Saver(folder, config_of("checkpoint.every_s=1e-9", "checkpoint.keep=9").checkpoint)
    saver.save(1, {"a": slow}, {"best_step": 1})
    assert slow.asked.wait(60) and not saver.due
    for step, best in ((2, 2), (3, 3), (4, 3), (5, 3)):
        saver.save(step, {"a": np.ones(3)}, {"best_step": best})
    slow.released.set()
    saver.wait()
    assert checkpoints.steps_in(folder.checkpoints) == [1, 3, 5] and saver.due
