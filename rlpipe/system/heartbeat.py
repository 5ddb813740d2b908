"""The protocol between a worker and its supervisor: phases, exit statuses and signals."""

import ctypes
import os
import signal
import sys
import time
from collections import defaultdict

# A worker's exit statuses, besides 0 (finished) and 2 (the user's config or file is at fault).
EXPLAINED = 70  # it reported an error that a restart would repeat
LOST_PEER = 71  # another rank is gone
STOPPED = 75  # it saved and stopped after a signal

RENDER = "+render"  # sent in place of a phase, when there are new clips to render
PR_SET_PDEATHSIG = 1
# These ask a run to save and stop. A terminal and Slurm send them to all of its processes.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)


def die_with_parent() -> None:
    """On Linux, have the kernel kill this process when its parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Heartbeat:
    """The worker's end of the pipe to its supervisor. It also times each phase."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.phase, self.since = descriptor, "startup", time.perf_counter()
        self.spent: dict[str, float] = defaultdict(float)  # seconds by phase

    def enter(self, phase: str) -> None:
        """Report that the worker begins a phase."""
        now = time.perf_counter()
        self.spent[self.phase] += now - self.since
        self.phase, self.since = phase, now
        self.send(phase)

    def send(self, line: str) -> None:
        """Write a line to the supervisor, or exit if the supervisor is gone."""
        try:
            os.write(self.descriptor, f"{line}\n".encode())
        except BrokenPipeError:  # the supervisor is gone
            os._exit(STOPPED)
