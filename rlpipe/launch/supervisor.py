"""The supervisor, which starts the worker, detects stalls, diagnoses crashes and restarts it."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from typing import IO, Literal

import psutil

from rlpipe.config.recipes import with_pending_cases
from rlpipe.diagnose import deaths
from rlpipe.diagnose.memory import kernel_kills
from rlpipe.launch.announce import describe
from rlpipe.launch.environment import jax_environment
from rlpipe.launch.renderer import Renderer
from rlpipe.launch.slurm.ranks import Rendezvous
from rlpipe.launch.standby import start_worker
from rlpipe.launch.summary import summarize
from rlpipe.launch.watchdog import Deadlines
from rlpipe.runs import checkpoints
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.scene.store import load_description
from rlpipe.system.console import log_to_file
from rlpipe.system.heartbeat import EXPLAINED, LOST_PEER, RENDER, STOPPED
from rlpipe.tracking.destinations import live_tracking

TICK_S = 0.2
Ending = Literal["finished", "interrupted", "failed", "refused", "pruned", "died"]


def record_stop_signals(received: list[int]) -> None:
    """Install handlers that append each stop signal to `received`, and do nothing else."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, _: received.append(number))


class Supervisor:
    """Supervises one start of a prepared, locked run, restarting its worker after a crash."""

    def __init__(self, folder: RunFolder, lock: IO[str], ranks: Rendezvous | None = None) -> None:
        self.folder, self.lock, self.ranks = folder, lock, ranks
        self.config = folder.launch_config()
        self.deadlines = Deadlines(self.config.watchdog)
        self.signals: list[int] = []
        self.renderer = Renderer(folder, self.config.video)

    def run(self) -> int:
        """Train until the run finishes, fails or is stopped. Returns the exit status."""
        folder = self.folder
        record_stop_signals(self.signals)
        body = load_description(folder.active_model).body
        folder.say(describe(with_pending_cases(self.config, body)))
        # A sweep or a submission has already changed the state of a finished run that it extends.
        before = folder.status()
        last_finish = before if before["state"] == "finished" else final_evaluation(folder) or {}
        on_cluster = "SLURM_JOB_ID" in os.environ
        with log_to_file(folder.log_file), live_tracking(folder, self.config.tracking, on_cluster):
            ending = self._run_with_restarts()
            if self.ranks:
                self.ranks.dismiss()
            self.renderer.close(finish=ending != "interrupted")
            state = ending if ending in ("finished", "interrupted", "pruned") else "failed"
            if ending == "refused" and folder.status()["step"] == last_finish.get("step"):
                state = "finished"  # the extension never began
            folder.update_status(state=state, worker_pid=None, refused=ending == "refused")
        if ending == "finished":
            folder.say(summarize(folder))
        elif ending == "pruned":
            step = folder.status()["step"]
            folder.say(f"Pruned at step {step:,}. To train it on: rlpipe {folder.resumption}")
        elif ending == "interrupted":
            saved = max(checkpoints.steps_in(folder.checkpoints), default=0)
            folder.say(
                f"Stopped; saved up to step {saved:,}. Resume with: rlpipe {folder.resumption}"
            )
            return 128 + (self.signals or [signal.SIGTERM])[0]
        return {"finished": 0, "pruned": 0, "refused": 2}.get(ending, 1)

    def _run_with_restarts(self) -> Ending:
        """Restart a worker that dies, up to `max_restarts` times without a new checkpoint."""
        folder, failures, saved = self.folder, 0, None
        for attempt in range(sys.maxsize):
            ending = self._attempt(attempt)
            if ending != "died":
                return ending
            newest = max(checkpoints.steps_in(folder.checkpoints), default=None)
            failures, saved = failures + 1 if newest == saved else 1, newest
            if failures > self.config.watchdog.max_restarts:
                reason = f"Giving up after {failures - 1} restarts (watchdog.max_restarts)."
                folder.say(reason, error=True)
                folder.update_status(error=reason)
                return "failed"
            folder.say(
                f"Restarting the worker ({failures} of {self.config.watchdog.max_restarts})."
            )
        raise AssertionError("unreachable")

    def _attempt(self, attempt: int) -> Ending:
        """Start one worker, and wait for its end."""
        folder, status = self.folder, self.folder.status()
        folder.stacks_file.write_bytes(b"")
        environment = os.environ | jax_environment(self.config)
        environment |= self.ranks.start_attempt(attempt) if self.ranks else {}
        kills, (read_end, write_end) = kernel_kills(), os.pipe()
        # The worker shares the lock, so the run counts as live for as long as either exists.
        worker = start_worker(folder.path, environment, write_end, [self.lock.fileno()])
        os.close(write_end)
        try:
            restarts = status["restarts"] + bool(status.get("started"))
            folder.update_status(
                state="running", worker_pid=worker.pid, restarts=restarts, started=True, error=None
            )
            stalled = self._watch(worker, read_end, attempt)
        finally:
            worker.kill()
            worker.wait()
            os.close(read_end)
        return "died" if stalled and not self.signals else self._ending(worker.returncode, kills)

    def _watch(self, worker: "subprocess.Popen[bytes]", read_end: int, attempt: int) -> bool:
        """Follow the worker's heartbeat until it exits (False) or must be killed (True)."""
        process, deadlines, forwarded = psutil.Process(worker.pid), self.deadlines, False
        deadlines.restart()
        last, dead_since = time.monotonic(), None
        while worker.poll() is None:
            lines = (
                os.read(read_end, 65536).decode().split()
                if select.select([read_end], [], [], TICK_S)[0]
                else None
            )
            if lines == []:  # it closed the pipe and is about to be gone
                time.sleep(0.01)
            now = time.monotonic()
            with contextlib.suppress(psutil.Error):
                # Capped, so that time in which this process was suspended too does not count.
                deadlines.tick(min(now - last, 5 * TICK_S), _cpu_seconds(process, deadlines.phase))
            last = now
            for line in lines or []:
                if line == RENDER:
                    self.renderer.wake()
                else:
                    deadlines.enter(line)
            if self.signals and not forwarded:
                forwarded = True
                self.folder.say("Finishing this iteration and saving. Ctrl-C again stops at once.")
                worker.terminate()
            if self.signals.count(signal.SIGINT) > 1:
                return True
            if self.ranks and not self.signals and (rank := self.ranks.dead_rank(attempt)):
                dead_since = dead_since or now
                if now - dead_since > 3:  # time for this worker to report a shared cause
                    deaths.report_crash(self.folder, deadlines.phase, f"rank {rank} died")
                    return True
            if deadlines.overdue and not self.config.debug.no_jit:
                self._report_stall(process)
                return True
        return False

    def _report_stall(self, process: psutil.Process) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            state = process.status()
            process.send_signal(signal.SIGUSR1)  # faulthandler dumps the stacks, without the GIL
            process.resume()
            time.sleep(0.5)
            process.kill()
            deaths.report_hang(self.folder, self.deadlines.phase, self.deadlines.waited_s, state)
        self.deadlines.patience *= 2  # in case it was only slow

    def _ending(self, code: int, kills_before: int | None) -> Ending:
        """Classify the worker's exit status, and file an incident for an unexplained death."""
        if self.folder.status()["state"] == "pruned":
            return "pruned"
        known: dict[int, Ending] = {
            0: "finished",
            2: "refused",
            EXPLAINED: "failed",
            STOPPED: "interrupted",
        }
        if code in known:
            return known[code]
        if code == -signal.SIGTERM:
            time.sleep(0.5)  # Slurm signals every process of a job, in any order
        if self.signals:
            return "interrupted"
        phase = self.deadlines.phase
        if code == -signal.SIGKILL and (kills_before is None or kernel_kills() != kills_before):
            deaths.report_memory(self.folder, phase, "the kernel killed the worker.")
            return "failed"
        names = {-number: number.name for number in signal.Signals}  # real-time signals have none
        cause = names.get(code, f"signal {-code}" if code < 0 else f"exit status {code}")
        deaths.report_crash(
            self.folder, phase, "a lost rank or an XLA error" if code == LOST_PEER else cause
        )
        return "died"


def _cpu_seconds(worker: psutil.Process, phase: str) -> float:
    """The worker's CPU time, including its evaluation subprocess during an evaluation."""
    family = [worker, *(worker.children() if phase == "evaluate" else [])]
    return sum(sum(member.cpu_times()[:2]) for member in family)
