"""Running on this machine: one run in this process, or a sweep's trials in parallel."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import time

from rlpipe.config.schema import Config
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.full_disk import failing_on_full_disk
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.launch.supervisor import Supervisor, record_stop_signals
from rlpipe.prepare.folder import prepare
from rlpipe.prepare.resume import has_begun
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.system.allocator import reusing_memory
from rlpipe.system.console import log_to_console
from rlpipe.system.heartbeat import die_with_parent
from rlpipe.system.pipes import survive_closed_pipes
from rlpipe.system.resources import usable_cores, visible_gpus

log = logging.getLogger("rlpipe.launch.local")  # a trial runs this module as __main__


def run_here(config: Config, folder: RunFolder) -> int:
    """Prepare and supervise one run in this process. Returns the exit status."""
    if folder.holds_run() and (state := queued_state(folder)):
        raise Busy(f"{folder.path} is {state} in Slurm, as job {folder.status()['slurm_job']}.")
    created, status = not folder.path.exists(), 2
    with folder.locked() as lock:
        try:
            with reusing_memory():
                ready = prepare(config, folder)
            if ready:
                folder.update_status(slurm_job=None)  # of an earlier start
            status = Supervisor(folder, lock).run() if ready else 0
        finally:
            if created and status == 2 and not has_begun(folder):  # leave no folder after a typo
                shutil.rmtree(folder.path)
    return status


class Slots:
    """A pool of trial processes, each with its share of the machine's cores and GPUs."""

    def __init__(self, config: Config, most: int, quiet: bool = False) -> None:
        """There are `launcher.parallel` slots, up to `most`; by default one, or one per GPU."""
        self.gpus = visible_gpus() if config.device == "gpu" else []
        self.count = min(most, config.launcher.parallel or len(self.gpus) or 1)
        self.quiet = quiet or self.count > 1
        self.running: dict[int, tuple[RunFolder, subprocess.Popen[bytes]]] = {}
        self.signals: list[int] = []
        self.forwarded = 0
        record_stop_signals(self.signals)

    @property
    def has_room(self) -> bool:
        """Whether a slot is free, and no stop signal has been received."""
        return len(self.running) < self.count and not self.signals

    def start(self, folder: RunFolder) -> None:
        """Start a prepared run in a free slot. Requires `has_room`."""
        slot = min(set(range(self.count)) - set(self.running))
        cores, environment = usable_cores(), dict(os.environ)
        share = cores[slot * len(cores) // self.count : (slot + 1) * len(cores) // self.count]
        share = share or [cores[slot % len(cores)]]
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        process = subprocess.Popen(
            [sys.executable, "-m", "rlpipe.launch.local", str(folder.path), *map(str, share)],
            env=environment,
            stdout=subprocess.DEVNULL if self.quiet else None,  # train.log has the same lines
            process_group=0,  # so that Ctrl-C reaches it only once, forwarded by `poll`
        )
        self.running[slot] = folder, process

    def poll(self) -> list[RunFolder]:
        """Wait briefly, forward signals, and return the folders whose process has ended."""
        time.sleep(0.1)
        unsent, self.forwarded, ended = self.signals[self.forwarded :], len(self.signals), []
        for slot, (folder, process) in list(self.running.items()):
            for received in unsent:
                process.send_signal(received)
            if process.poll() is not None:
                del self.running[slot]
                ended.append(folder)
        return ended

    def stop(self) -> None:
        """Ask the running trials to save and stop, and wait for them."""
        for _, process in self.running.values():
            process.terminate()
        while self.running:
            self.poll()


def run_trials(folders: list[RunFolder], config: Config) -> int | None:
    """Run prepared folders to their end. Returns the signal that stopped them, if any."""
    slots, waiting = Slots(config, len(folders)), list(folders)
    while slots.running or (waiting and not slots.signals):
        while waiting and slots.has_room:
            folder = waiting.pop(0)
            log.info(f"--- Starting {folder.status()['name']} ({len(waiting)} more waiting)")
            slots.start(folder)
        for folder in slots.poll():
            if slots.quiet and not slots.signals:
                log.info(f"--- {folder.status()['name']}: {folder.status()['state']}")
    return slots.signals[0] if slots.signals else None


def main() -> int:
    """Supervise one trial. `sys.argv` has its folder and the ids of its cores."""
    folder = RunFolder(sys.argv[1])
    die_with_parent()
    survive_closed_pipes()
    log_to_console()
    with contextlib.suppress(AttributeError):  # macOS cannot pin
        os.sched_setaffinity(0, map(int, sys.argv[2:]))
    try:
        with folder.locked() as lock, failing_on_full_disk(folder):
            # Another sweep command may have run it while it waited its turn.
            ended = folder.status()["state"] in ("finished", "pruned")
            return 0 if ended else Supervisor(folder, lock).run()
    except (UserError, RunFailed) as error:
        log.error(error)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
