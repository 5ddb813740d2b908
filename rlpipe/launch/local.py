"""Running on this machine: one run in this process, or a sweep's trials beside each other."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

from rlpipe.config.schema import Config
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.full_disk import stopping_if_full
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.launch.supervisor import Supervisor, note_signals
from rlpipe.prepare.folder import prepare
from rlpipe.prepare.resume import has_begun
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.system.allocator import reusing_memory
from rlpipe.system.console import log_to_console
from rlpipe.system.heartbeat import die_with_parent
from rlpipe.system.pipes import survive_closed_pipes
from rlpipe.system.resources import usable_cores, visible_gpus


def run_here(config: Config, folder: RunFolder) -> int:
    """Supervise one run in this process. Gives the exit status."""
    if folder.holds_run() and (state := queued_state(folder)):
        raise Busy(f"{folder.path} is {state} in Slurm, as job {folder.status()['slurm_job']}.")
    created, status = not folder.path.exists(), 2
    with folder.locked() as lock:
        try:
            with reusing_memory():
                ready = prepare(config, folder)
            status = Supervisor(folder, lock).run() if ready else 0
        finally:
            if created and status == 2 and not has_begun(folder):  # a typo leaves nothing behind
                shutil.rmtree(folder.path)
    return status


class Slots:
    """Prepared folders that run side by side, each on its share of the machine."""

    def __init__(self, config: Config, most: int, quiet: bool = False) -> None:
        self.gpus = visible_gpus() if config.device == "gpu" else []
        self.count = min(most, config.launcher.parallel or len(self.gpus) or 1)
        self.quiet = quiet or self.count > 1
        self.running: dict[int, tuple[RunFolder, subprocess.Popen[bytes]]] = {}
        self.signals: list[int] = []
        self.forwarded = 0
        note_signals(self.signals)

    @property
    def has_room(self) -> bool:
        """Whether another may start. None does once a signal has come."""
        return len(self.running) < self.count and not self.signals

    def start(self, folder: RunFolder) -> None:
        """Call this only while there is room."""
        slot = min(set(range(self.count)) - set(self.running))
        self.running[slot] = folder, _start_trial(folder, slot, self.count, self.gpus, self.quiet)

    def poll(self) -> list[RunFolder]:
        """Wait a moment, pass signals on, and give the folders whose process has ended."""
        time.sleep(0.1)
        news, self.forwarded, ended = self.signals[self.forwarded :], len(self.signals), []
        for slot, (folder, process) in list(self.running.items()):
            for received in news:
                process.send_signal(received)
            if process.poll() is not None:
                del self.running[slot]
                ended.append(folder)
        return ended

    def stop(self) -> None:
        """Have those that still run save and end."""
        for _, process in self.running.values():
            process.terminate()
        while self.running:
            self.poll()


def run_trials(folders: list[RunFolder], config: Config) -> int | None:
    """Run prepared folders to their end. Gives the signal that stopped it, if any."""
    slots, waiting = Slots(config, len(folders)), list(folders)
    while slots.running or (waiting and not slots.signals):
        while waiting and slots.has_room:
            folder = waiting.pop(0)
            print(f"--- Starting {folder.status()['name']} ({len(waiting)} more wait)", flush=True)
            slots.start(folder)
        for folder in slots.poll():
            if slots.quiet and not slots.signals:  # the terminal may be gone
                print(f"--- {folder.status()['name']}: {folder.status()['state']}", flush=True)
    return slots.signals[0] if slots.signals else None


def _start_trial(
    folder: RunFolder, slot: int, slots: int, gpus: list[str], quiet: bool
) -> "subprocess.Popen[bytes]":
    cores = usable_cores()
    share = cores[slot * len(cores) // slots : (slot + 1) * len(cores) // slots] or [
        cores[slot % len(cores)]
    ]
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {})
    # Side by side, trials print only their errors; the rest is in each one's train.log.
    return subprocess.Popen(
        [sys.executable, "-m", "rlpipe.launch.local", str(folder.path), *map(str, share)],
        env=environment,
        stdout=subprocess.DEVNULL if quiet else None,
        process_group=0,  # so that Ctrl-C arrives once, from here
    )


def main() -> int:
    """One trial of a sweep, on the given cores."""
    folder = RunFolder(sys.argv[1])
    die_with_parent()
    survive_closed_pipes()
    log_to_console()
    with contextlib.suppress(AttributeError):  # macOS cannot pin
        os.sched_setaffinity(0, map(int, sys.argv[2:]))
    try:
        with folder.locked() as lock, stopping_if_full(folder):
            # Another sweep command may have run it while it waited its turn.
            ended = folder.status()["state"] in ("finished", "pruned")
            return 0 if ended else Supervisor(folder, lock).run()
    except (UserError, RunFailed) as error:
        print(error, file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
