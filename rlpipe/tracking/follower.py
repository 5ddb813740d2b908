"""The process that copies a live run into one tracker, until its standard input closes."""

import os
import threading
import time
from typing import cast

from rlpipe.config.sections.tracking import SinkName
from rlpipe.runs.folder import RunFolder
from rlpipe.tracking.destinations import describe
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, Sink, cause_of, open_sink

EVERY_S = 15
TICK_S = 1


class Follower:
    """Syncs a live run periodically. A tracker's errors are reported, and never raised."""

    def __init__(self, folder: RunFolder, destination: Destination) -> None:
        self.folder, self.destination = folder, destination
        self.ending = threading.Event()
        self.sink: Sink | None = None

    def run(self) -> None:
        """Sync every EVERY_S, and once more when the run has ended."""
        threading.Thread(target=self._watch, daemon=True).start()
        warned = False
        while not self.ending.is_set():
            if (cause := self._sync(alive=True)) and not warned:
                self._report(cause)
                warned = True
            self.ending.wait(EVERY_S)
        # The last sync gets a second try, with a new sink.
        if self.folder.metrics_file.exists() and self._finish() and (cause := self._finish()):
            self._report(cause)

    def _sync(self, alive: bool) -> str | None:
        """Sync once. Returns the cause of a failure, or None."""
        try:
            report = RunReport(self.folder, alive)
            if report.has_begun:
                self.sink = self.sink or open_sink(self.destination)
                self.sink.sync(report)
        except Exception as error:
            return cause_of(error)
        return None

    def _finish(self) -> str | None:
        """Sync for the last time and close the sink. Returns the cause of a failure, or None."""
        cause = self._sync(alive=False)
        try:
            if self.sink:
                self.sink.close()
        except Exception as error:
            cause = cause or cause_of(error)
        self.sink = None
        return cause

    def _watch(self) -> None:
        """Wait for the run to end, then exit if a call hangs on a lock or a dead server."""
        os.read(0, 1)
        self.ending.set()
        idle_s = 0
        while True:
            used = time.process_time()
            time.sleep(TICK_S)
            sink, is_idle = self.sink, time.process_time() - used < 0.005 * TICK_S
            limit = sink.max_idle_s if sink else float("inf")
            idle_s = idle_s + TICK_S if is_idle and limit < float("inf") else 0
            if idle_s >= limit:
                self._report("it does not answer, or is locked")
                os._exit(1)

    def _report(self, cause: str) -> None:
        self.folder.say(
            f"{describe(self.destination)} is not up to date ({cause}). "
            f"The run folder holds everything; catch up with: rlpipe sync {self.folder.argument}",
            error=True,
        )


def follow(path: str, sink: str, experiment: str) -> None:
    """Follow the run in the folder `path`. follower_start.py calls this after the first row."""
    uri = os.environ["RLPIPE_FOLLOWER_URI"]
    Follower(RunFolder(path), Destination(cast(SinkName, sink), experiment, uri)).run()
