"""Stall detection. Each phase's deadline follows from the longest that it has taken so far."""

from rlpipe.config.schema import Watchdog

BUSY = 0.02  # a process that uses less than this share of a core counts as idle
# The durations of these phases vary widely, as when one has to compile.
IRREGULAR_PHASES = ("startup", "compile", "evaluate", "inspect", "save")


class Deadlines:
    """Tracks the worker's current phase, and how long each phase may take."""

    def __init__(self, config: Watchdog) -> None:
        self.config, self.longest = config, dict[str, float]()
        self.phase, self.waited_s = "startup", 0.0
        self.idle_s, self.cpu_mark = 0.0, 0.0
        self.patience = 1.0  # a factor on `stall_s`, which doubles after each stall

    def restart(self) -> None:
        """Reset for a new worker. The phase durations measured so far are kept."""
        self.phase, self.waited_s, self.idle_s, self.cpu_mark = "startup", 0, 0, 0

    def enter(self, phase: str) -> None:
        """Record the duration of the current phase, and begin another."""
        if phase != self.phase:
            self.longest[self.phase] = max(self.waited_s, self.longest.get(self.phase, 0))
        self.phase, self.waited_s, self.idle_s = phase, 0, 0

    def tick(self, seconds: float, cpu_s: float) -> None:
        """Advance the clock by `seconds`. `cpu_s` is the worker's total CPU time so far."""
        self.waited_s += seconds
        self.idle_s += seconds
        if abs(cpu_s - self.cpu_mark) > BUSY * self.config.stall_s:
            self.idle_s, self.cpu_mark = 0, cpu_s

    @property
    def overdue(self) -> bool:
        """Whether the worker has stalled.

        A new or irregular phase may run long while it uses the CPU. Any other may take `slowdown`
        times its longest duration so far.
        """
        stall_s = self.config.stall_s * self.patience
        busy_limit = self.config.first_time * self.config.stall_s
        if self.phase not in self.longest or self.phase in IRREGULAR_PHASES:
            return self.idle_s > stall_s or self.waited_s > busy_limit
        return self.waited_s > max(stall_s, self.config.slowdown * self.longest[self.phase])
