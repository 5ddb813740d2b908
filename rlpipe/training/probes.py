"""What the debug profiles measure in the training loop. None of it changes what is learnt."""

import inspect
import logging
from typing import Any

import jax
import psutil
from tabulate import tabulate

from rlpipe.config.parts import EnvSettings, Workload
from rlpipe.config.schema import Debug
from rlpipe.diagnose.memory import estimate, size
from rlpipe.learn.rollout import Rollout
from rlpipe.runs.files import write_text
from rlpipe.runs.metrics import Row
from rlpipe.scene.scene import open_scene
from rlpipe.training.iteration import TrainState
from rlpipe.training.session import Session

log = logging.getLogger(__name__)

TRACED = (2, 4)  # the profiler's first iteration, and the one after its last; 1 is a warm-up


class Probes:
    """The statistics, timings, traces and memory reports that `debug` asks for."""

    def __init__(
        self, session: Session, debug: Debug, environment: EnvSettings, workload: Workload
    ) -> None:
        self.session, self.debug, self.iterations = session, debug, 0
        self.environment, self.workload = environment, workload
        self.folder, self.tracing = session.folder.path / "debug", False
        self.statistics = jax.jit(session.trainer.hooks.statistics)

    def measure(self, before: TrainState, rollout: Rollout, row: Row) -> None:
        """Measure one iteration, and add any statistics to its row."""
        session, debug = self.session, self.debug
        self.iterations += 1
        if debug.statistics:
            found = self.statistics(before.learner, session.state.learner, rollout)
            row |= {key: float(value) for key, value in jax.device_get(found).items()}
        if not session.devices.leads:
            return
        if debug.phase_timings:
            times = f"rollout {row['perf/rollout_s']:.3f} s, update {row['perf/update_s']:.3f} s"
            log.info(f"step {session.step:,}: {times}")
        if debug.memory and self.iterations == 1:
            self._report_memory()
        if debug.profile and self.iterations + 1 == TRACED[0]:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0
            jax.profiler.start_trace(
                self.folder / "trace", create_perfetto_trace=True, profiler_options=options
            )
            self.tracing = True
        elif self.iterations + 1 == TRACED[1]:
            self._end_trace()

    def close(self) -> None:
        """End any profiler trace, and report the time spent in each phase."""
        self._end_trace()
        if (self.debug.profile or self.debug.phase_timings) and self.session.devices.leads:
            spent = self.session.heartbeat.spent
            rows = [
                (phase, time, 100 * time / sum(spent.values())) for phase, time in spent.items()
            ]
            self._write_report(
                "phases.txt", tabulate(rows, ["phase", "seconds", "%"], floatfmt=".2f")
            )

    def _end_trace(self) -> None:
        if self.tracing:
            self.tracing = False
            self.session.heartbeat.enter("profile")
            jax.profiler.stop_trace()
            log.info(f"A trace for Perfetto or XProf is in {self.folder / 'trace'}.")

    def _report_memory(self) -> None:
        session = self.session
        programs: dict[str, Any] = {
            "rollout": session.programs.collect,
            "update": inspect.unwrap(session.programs.learn),
        }
        parts = ("argument", "output", "temp", "generated_code")
        rows = []
        for name, program in programs.items():
            if hasattr(program, "memory_analysis"):  # an eager program has none
                used = program.memory_analysis()
                rows.append([name, *(size(getattr(used, f"{p}_size_in_bytes")) for p in parts)])
        model = open_scene(session.folder.model, self.environment).model
        lines = [estimate(model, self.workload).report()]
        lines += ["XLA's analysis, per device:", tabulate(rows, ["program", *parts])]
        lines.append(f"The worker holds {size(psutil.Process().memory_info().rss)} of host memory.")
        for device in jax.local_devices():
            if stats := device.memory_stats():
                lines.append(f"{device} has peaked at {size(stats['peak_bytes_in_use'])}.")
        self._write_report(
            "memory.txt", "\n".join([*lines, f"For pprof: {self.folder / 'memory.prof'}"])
        )
        jax.profiler.save_device_memory_profile(str(self.folder / "memory.prof"))

    def _write_report(self, name: str, text: str) -> None:
        self.folder.mkdir(exist_ok=True)
        write_text(self.folder / name, text + "\n")
        log.info(text)
