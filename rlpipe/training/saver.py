"""Writing checkpoints in the background, while training goes on."""

import copy
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from rlpipe.config.schema import Checkpointing
from rlpipe.runs import checkpoints
from rlpipe.runs.files import sync_to_disk
from rlpipe.runs.folder import RunFolder


class Saver:
    """Writes one checkpoint at a time in a thread, and keeps the timer of `checkpoint.every_s`."""

    def __init__(self, folder: RunFolder, config: Checkpointing) -> None:
        self.folder, self.config = folder, config
        self.pool = ThreadPoolExecutor(1)
        self.writes: list[tuple[int, Future[None]]] = []  # (step, write), running or queued
        self.last = time.monotonic()

    @property
    def due(self) -> bool:
        """Whether it is time for a checkpoint. It is not while one is being written."""
        while self.writes and self.writes[0][1].done():
            self.writes.pop(0)[1].result()  # a failed write, as on a full disk, raises at once
        idle = not (self.writes and self.config.every_s)
        return idle and time.monotonic() - self.last >= self.config.every_s

    def save(self, step: int, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        """Queue a checkpoint. Arrays that are still on a device are fetched in the thread.

        It replaces any queued checkpoint but the best, so a slow disk neither stalls training nor
        fills the memory. Only `every_s=0`, which saves every iteration, waits for the disk.
        """
        if not self.config.every_s:
            self.wait()
        self.writes = [
            (old, write)
            for old, write in self.writes
            if old == notes["best_step"] or not write.cancel()
        ]
        self.last = time.monotonic()
        self.writes.append(
            (step, self.pool.submit(self._write, step, arrays, copy.deepcopy(notes)))
        )

    def postpone(self) -> None:
        """Restart the timer without saving."""
        self.last = time.monotonic()

    def wait(self) -> None:
        """Wait for the checkpoints that are queued, and raise the error of one that failed."""
        while self.writes:
            self.writes.pop(0)[1].result()

    def _write(self, step: int, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        sync_to_disk(self.folder.metrics_file)  # a checkpoint must not be ahead of its metrics
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        checkpoints.write(self.folder.checkpoints / str(step), step, arrays, notes)
        self.folder.update_status(saved_step=step)  # reveals checkpoints that are lost later
        checkpoints.prune(self.folder.checkpoints, self.config.keep, notes["best_step"])
