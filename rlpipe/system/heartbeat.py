"""The worker's heartbeat: it tells its supervisor each phase that it enters."""

import ctypes
import os
import signal
import sys
import time
from collections import defaultdict

# How a worker ends, besides 0 (finished) and 2 (the user's config or file is at fault).
EXPLAINED = 70  # it failed, has said why, and would fail again
LOST_PEER = 71  # another rank is gone
STOPPED = 75  # it saved and left, as a signal asked

RENDER = "+render"  # no phase, but a request: there are clips to render
PR_SET_PDEATHSIG = 1
# These ask a run to save and stop. A terminal and Slurm send them to all of its processes.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)


def die_with_parent() -> None:
    """On Linux this works even while the process is stuck in native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.phase, self.since = descriptor, "startup", time.perf_counter()
        self.spent: dict[str, float] = defaultdict(float)  # seconds by phase

    def enter(self, phase: str) -> None:
        now = time.perf_counter()
        self.spent[self.phase] += now - self.since
        self.phase, self.since = phase, now
        self.send(phase)

    def send(self, line: str) -> None:
        try:
            os.write(self.descriptor, f"{line}\n".encode())
        except BrokenPipeError:  # the supervisor is gone
            os._exit(STOPPED)
