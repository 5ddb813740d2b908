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
        self.writing: Future[None] | None = None
        self.last = time.monotonic()

    @property
    def due(self) -> bool:
        """Whether it is time for a checkpoint."""
        if self.writing and self.writing.done():
            self.wait()  # so that a failed write, as on a full disk, raises at once
        return time.monotonic() - self.last >= self.config.every_s

    def save(self, step: int, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        """Start to write a checkpoint, once the previous one is written."""
        self.wait()
        self.last = time.monotonic()
        self.writing = self.pool.submit(self._write, step, arrays, copy.deepcopy(notes))

    def postpone(self) -> None:
        """Restart the timer without saving."""
        self.last = time.monotonic()

    def wait(self) -> None:
        """Wait for the checkpoint that is being written, and raise its error if it failed."""
        if self.writing:
            writing, self.writing = self.writing, None
            writing.result()

    def _write(self, step: int, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        sync_to_disk(self.folder.metrics_file)  # a checkpoint must not be ahead of its metrics
        checkpoints.write(self.folder.checkpoints / str(step), step, arrays, notes)
        self.folder.update_status(saved_step=step)  # to tell lost checkpoints from none
        checkpoints.prune(self.folder.checkpoints, self.config.keep, notes["best_step"])
