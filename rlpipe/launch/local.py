"""Running on this machine: one run in this process, or a sweep's trials beside each other."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

from rlpipe.config.schema import Config
from rlpipe.config.sizing import usable_cores, visible_gpus
from rlpipe.errors import UserError
from rlpipe.launch.prepare import prepare
from rlpipe.launch.queue import queued_state
from rlpipe.launch.resume import has_begun
from rlpipe.launch.supervisor import Supervisor, note_signals
from rlpipe.pipes import survive_closed_pipes
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.runs.pulse import die_with_parent


def run_here(config: Config, folder: RunFolder) -> int:
    """Supervise one run in this process. Gives the exit status."""
    if folder.holds_run() and (state := queued_state(folder)):
        raise Busy(f"{folder.path} is {state} in Slurm, as job {folder.status()['slurm_job']}.")
    created, status = not folder.path.exists(), 2
    with folder.locked() as lock:
        try:
            status = Supervisor(folder, lock).run() if prepare(config, folder) else 0
        finally:
            if created and status == 2 and not has_begun(folder):  # a typo leaves nothing behind
                shutil.rmtree(folder.path)
    return status


def run_trials(folders: list[RunFolder], config: Config) -> int | None:
    """Run prepared folders, each on its share of the machine. Gives the signal that stopped it."""
    gpus = visible_gpus() if config.device == "gpu" else []
    slots = min(len(folders), config.launcher.parallel or len(gpus) or 1)
    signals: list[int] = []
    note_signals(signals)
    waiting, running = list(folders), dict[int, tuple[RunFolder, subprocess.Popen[bytes]]]()
    forwarded = 0
    while running or (waiting and not signals):
        for slot in set(range(slots)) - set(running):
            if waiting and not signals:
                folder = waiting.pop(0)
                print(
                    f"--- Starting {folder.status()['name']} ({len(waiting)} more wait)",
                    flush=True,
                )
                running[slot] = folder, _start_trial(folder, slot, slots, gpus)
        time.sleep(0.1)
        news, forwarded = signals[forwarded:], len(signals)
        for slot, (folder, process) in list(running.items()):
            for received in news:
                process.send_signal(received)
            if process.poll() is not None:
                del running[slot]
                if slots > 1 and not signals:  # the terminal may be gone
                    print(f"--- {folder.status()['name']}: {folder.status()['state']}", flush=True)
    return signals[0] if signals else None


def _start_trial(
    folder: RunFolder, slot: int, slots: int, gpus: list[str]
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
        stdout=subprocess.DEVNULL if slots > 1 else None,
        process_group=0,  # so that Ctrl-C arrives once, from here
    )


def main() -> int:
    """One trial of a sweep, on the given cores."""
    folder = RunFolder(sys.argv[1])
    die_with_parent()
    survive_closed_pipes()
    with contextlib.suppress(AttributeError):  # macOS cannot pin
        os.sched_setaffinity(0, map(int, sys.argv[2:]))
    try:
        with folder.locked() as lock:
            # Another sweep command may have run it while it waited its turn.
            return 0 if folder.status()["state"] == "finished" else Supervisor(folder, lock).run()
    except UserError as error:
        print(error, file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
