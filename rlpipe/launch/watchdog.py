"""When has a worker stalled? Each phase's deadline follows from how long it has taken so far."""

from rlpipe.config.schema import Watchdog

BUSY = 0.02  # share of a core below which a process is only waiting
# These do more at some times than at others: a compilation, a report, a first checkpoint.
UNEVEN = ("startup", "compile", "evaluate", "inspect", "save")


class Deadlines:
    def __init__(self, config: Watchdog) -> None:
        self.config, self.longest = config, dict[str, float]()
        self.phase, self.waited_s = "startup", 0.0
        self.idle_s, self.cpu_mark = 0.0, 0.0
        self.patience = 1.0

    def restart(self) -> None:
        """A new worker is held to the pace of the one before."""
        self.phase, self.waited_s, self.idle_s, self.cpu_mark = "startup", 0, 0, 0

    def enter(self, phase: str) -> None:
        if phase != self.phase:
            self.longest[self.phase] = max(self.waited_s, self.longest.get(self.phase, 0))
        self.phase, self.waited_s, self.idle_s = phase, 0, 0

    def tick(self, seconds: float, cpu_s: float) -> None:
        self.waited_s += seconds
        self.idle_s += seconds
        if abs(cpu_s - self.cpu_mark) > BUSY * self.config.stall_s:
            self.idle_s, self.cpu_mark = 0, cpu_s

    @property
    def overdue(self) -> bool:
        stall_s = self.config.stall_s * self.patience
        busy_limit = self.config.first_time * self.config.stall_s
        if self.phase not in self.longest or self.phase in UNEVEN:
            return self.idle_s > stall_s or self.waited_s > busy_limit
        return self.waited_s > max(stall_s, self.config.slowdown * self.longest[self.phase])
