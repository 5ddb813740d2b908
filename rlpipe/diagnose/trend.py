"""The trend of a run's logged metrics, from which failures are predicted."""

import math
from collections import Counter

import numpy as np

from rlpipe.config.sections.task import Task
from rlpipe.runs.metrics import Row
from rlpipe.runs.verdict import Problem

SPAN_STEPS = 100  # a span of iterations has at least this many steps of each world
RECENT = 3  # spans for which a finding must hold
MIN_SPANS = 8  # needed for a slope
MIN_FAILURES = 30  # in the recent spans; with fewer, the survival time is too noisy
SHORTER = 0.6  # episodes have shrunk once they are under this share of their former length


class Trend:
    """A run's metrics as means over spans of iterations.

    A span also has `survival_s`, the mean time between failures, capped at an episode's length and
    at the time so far. Unlike `episode/length`, it has no waves from worlds that start together.
    """

    def __init__(
        self,
        task: Task,
        total_steps: int,
        batch_steps: int,
        rollout_steps: int,
        episode_steps: int,
        control_dt: float,
    ) -> None:
        self.total_steps, self.batch_steps = total_steps, batch_steps
        self.rollout_steps, self.episode_steps = rollout_steps, episode_steps
        self.control_dt = control_dt
        self.failures = [
            name
            for name, term in task.terminations.items()
            if not term.time_out and task.scores.get(f"ended_{name}") != "maximize"
        ]
        self.spans: list[Row] = []
        self.rows: list[Row] = []  # of the span that is under way

    def add(self, row: Row) -> bool:
        """Add an iteration's row. Returns whether it completes a span."""
        self.rows.append({key: value for key, value in row.items() if math.isfinite(value)})
        if len(self.rows) * self.rollout_steps < SPAN_STEPS:
            return False
        rows, self.rows = self.rows, []
        counts = Counter(key for row in rows for key in row if key.startswith(("task/", "reward/")))
        span = {key: sum(row.get(key, 0) for row in rows) / n for key, n in counts.items()}
        failed = sum(
            row.get("episode/count", 0)
            * min(1, sum(row.get(f"termination/{name}", 0) for name in self.failures))
            for row in rows
        )
        elapsed = row["step"] / self.batch_steps * self.rollout_steps  # in a world
        between = len(rows) * self.batch_steps / max(failed, 1e-9)
        survival_s = min(between, self.episode_steps, elapsed) * self.control_dt
        self.spans.append(span | {"step": row["step"], "failed": failed, "survival_s": survival_s})
        return True

    @property
    def spent(self) -> float:
        """The share of `total_steps` that the spans cover."""
        return self.spans[-1]["step"] / self.total_steps if self.spans else 0

    def outlook(self, key: str) -> tuple[float, float]:
        """A metric's current value, and its value at the run's end by the latest half's slope.

        Both are NaN, and so fail every comparison, while too little is known.
        """
        points = np.array([(s["step"], s[key]) for s in self.spans if key in s])
        if len(points) < MIN_SPANS:
            return math.nan, math.nan
        steps, values = points[len(points) // 2 :].T
        now, slope = values[-RECENT:].mean(), np.polyfit(steps, values, 1)[0]
        return float(now), float(now + slope * max(0, self.total_steps - steps[-1]))

    def quitting(self) -> Problem | None:
        """A problem, if the policy ends its episodes early to escape a negative reward."""
        # Worlds start on their feet, so the first span has too few failures.
        earlier, recent = self.spans[1:-RECENT], self.spans[-RECENT:]
        if not earlier or sum(span["failed"] for span in recent) < MIN_FAILURES:
            return None
        if any(span.get("task/success", 0) > 0.5 for span in recent):
            return None
        rate = float(np.mean([span.get("reward/total", 0) for span in recent]))
        length = float(np.mean([span["survival_s"] for span in recent]))
        longest = max(span["survival_s"] for span in recent)
        worst = min(earlier, key=lambda span: span.get("reward/total", 0) * span["survival_s"])
        before = worst.get("reward/total", 0) * worst["survival_s"]
        costly = all(span.get("reward/total", 0) < 0 for span in recent)
        if not (costly and longest < SHORTER * worst["survival_s"] and before < rate * length):
            return None
        finding = (
            f"The policy ends its episodes on purpose. They have shrunk from "
            f"{worst['survival_s']:.1f} s to {length:.1f} s, and that alone raised the return from "
            f"{before:.3g} to {rate * length:.3g}: the reward is negative, {rate:.3g} per second."
        )
        advice = (
            "clip the sum of rewards at zero with task.min_reward=0; add or raise "
            "task.rewards.alive; or add a penalty for termination. If ending early is the goal, "
            f"say so, as with +task.scores.ended_{self.failures[0]}=maximize."
        )
        return Problem("quits", finding, advice)
