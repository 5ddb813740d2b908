"""Timing an iteration's phases, and reporting them to the supervisor, without blocking."""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import psutil

from rlpipe.runs.metrics import Row
from rlpipe.training.session import Session


class Clock:
    """The `perf/` metrics of one start of a run."""

    def __init__(self, session: Session) -> None:
        self.session, self.first_step = session, session.step
        self.opened = self.began = time.perf_counter()
        self.process, self.observer = psutil.Process(), ThreadPoolExecutor(1)

    def start_rollout(self) -> None:
        """Mark the start of an iteration."""
        self.session.heartbeat.enter("rollout")
        self.began = time.perf_counter()

    def watch(self, result: jax.Array) -> None:
        """Have a thread note the time at which `result`, an output of the rollout, is ready."""

        def wait() -> float:
            result.block_until_ready()
            self.session.heartbeat.enter("update")
            return time.perf_counter()

        self.collected = self.observer.submit(wait)

    def stop(self) -> Row:
        """The iteration's metrics. Call this once the update is done and its steps are counted."""
        session, collected, ended = self.session, self.collected.result(), time.perf_counter()
        session.heartbeat.enter("inspect")
        return {
            "perf/steps_per_s": session.budget.batch_steps / (ended - self.began),
            "perf/wall_steps_per_s": (session.step - self.first_step) / (ended - self.opened),
            "perf/rollout_s": collected - self.began,
            "perf/update_s": ended - collected,
            "perf/memory_gb": self.process.memory_info().rss / 1e9,
            "perf/time": time.time(),
        }

    def summary(self) -> str:
        """A sentence on the steps and the speed of this start."""
        steps, seconds = self.session.step - self.first_step, time.perf_counter() - self.opened
        return (
            f"Trained {steps:,} steps in {seconds:,.1f} s: {steps / seconds:,.0f} steps/s by the "
            "wall clock, with evaluations and checkpoints."
        )
