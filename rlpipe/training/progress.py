"""Progress in the terminal: a bar, or plain lines where there is no terminal."""

import logging
import math
import os
import sys
import time
from collections import deque

from tqdm import tqdm

from rlpipe.env.training_env import TrainingEnv
from rlpipe.runs.metrics import Row
from rlpipe.system.console import show

log = logging.getLogger(__name__)

LINE_EVERY_S = 15
MIN_WINDOW_ITERATIONS = 10


class WindowMean:
    """A weighted mean over the latest iterations. It keeps its value while they have no weight."""

    def __init__(self, iterations: int) -> None:
        self.window: deque[tuple[float, float]] = deque(maxlen=iterations)
        self.value: float | None = None

    def add(self, value: float, weight: float = 1) -> None:
        """Add one iteration's value. One that is not finite is ignored."""
        self.window.append((value * weight, weight) if math.isfinite(value) else (0, 0))
        if total := sum(weight for _, weight in self.window):
            self.value = sum(weighted for weighted, _ in self.window) / total

    def __str__(self) -> str:
        return "-" if self.value is None else f"{self.value:.4g}"


class Progress:
    """Shows the step, the episodes' return and length, the main metric, the speed and time left."""

    def __init__(
        self, env: TrainingEnv, step: int, total: int, rollout_steps: int, bar: bool
    ) -> None:
        self.total, self.last_line, self.speed = total, -math.inf, 0.0
        # `rlpipe.train` asks for more frequent lines, and turns them into a notebook's bar.
        self.live_every_s, self.last_live = float(os.environ.get("RLPIPE_PROGRESS_S", "inf")), 0.0
        # Worlds start together, so time-outs come in waves, with only failures between them. A
        # window of a whole number of episode lengths has both in their true proportions.
        episode = env.episode_steps / rollout_steps
        window = math.ceil(episode * math.ceil(MIN_WINDOW_ITERATIONS / episode))
        self.episode_return, self.length, self.metric = (WindowMean(window) for _ in range(3))
        own = (name for name in env.names.metrics if not name.startswith("reward/"))
        self.metric_key = next((f"task/{name}" for name in own), env.names.headline)
        self.bar = None
        if bar and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self.bar = tqdm(initial=step, total=total, bar_format=layout, dynamic_ncols=True)

    def show(self, row: Row) -> None:
        """Update the display with one iteration's row."""
        step, speed = int(row["step"]), row["perf/steps_per_s"]
        self.speed = 0.9 * self.speed + 0.1 * speed if self.speed else speed
        left = tqdm.format_interval(max(0, self.total - step) / self.speed)
        text = f"step {step:,}  {self._scores(row)}  {self.speed:,.0f} steps/s  {left} left"
        line = f"{min(1, step / self.total):4.0%}  {text}"
        if self.bar is not None:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(min(step, self.total) - self.bar.n)
        elif time.monotonic() - self.last_line > LINE_EVERY_S or step >= self.total:
            self.last_line = time.monotonic()
            log.info(line)
        elif time.monotonic() - self.last_live > self.live_every_s:
            self.last_live = time.monotonic()
            show(line)  # too often for the log

    def close(self) -> None:
        """Close the progress bar, if there is one."""
        if self.bar is not None:
            self.bar.close()

    def _scores(self, row: Row) -> str:
        self.episode_return.add(row.get("episode/return", math.nan), row["episode/count"])
        self.length.add(row.get("episode/length", math.nan), row["episode/count"])
        steps = "-" if self.length.value is None else f"{self.length.value:.0f}"
        episodes = f"return {self.episode_return}  length {steps}"
        if self.metric_key is None:
            return episodes
        self.metric.add(row.get(self.metric_key, math.nan))
        return f"{episodes}  {self.metric_key} {self.metric}"
