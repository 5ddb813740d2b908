"""The process that trains. Its supervisor starts it with a run folder and a pipe to report to."""

import bdb
import contextlib
import faulthandler
import gc
import logging
import os
import re
import signal
import sys
import threading
import traceback
from typing import NoReturn

from rlpipe.errors import RunFailed, UserError
from rlpipe.runs.files import disk_full_message, is_disk_full
from rlpipe.runs.folder import RunFolder
from rlpipe.system.console import LOGGER, log_to_console, log_to_file
from rlpipe.system.heartbeat import EXPLAINED, LOST_PEER, STOPPED, Heartbeat, die_with_parent


def run_training(folder: RunFolder, heartbeat: Heartbeat) -> int:
    """Train the run until it finishes or is stopped. Returns the exit status."""
    config = folder.launch_config()
    from rlpipe.diagnose.memory import require_room
    from rlpipe.scene.scene import open_scene

    settings = config.environment
    require_room(open_scene(folder.active_model, settings, training=True).model, config.workload)
    from rlpipe.worker.session import open_session
    from rlpipe.worker.train import train

    session = open_session(folder, config, heartbeat)
    gc.freeze()
    gc.enable()
    # Until here a signal simply ends the process: there is nothing to save yet.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return 0 if train(session, config, stop) else STOPPED


def report_error(folder: RunFolder, phase: str, error: BaseException) -> int:
    """Report the error that ended the worker. Returns the exit status."""
    from rlpipe.diagnose import deaths

    if is_disk_full(error):
        folder.reserve_file.unlink(missing_ok=True)
        folder.update_status(stops_study=True)
        error = RunFailed(disk_full_message(folder.path))
    elif is_out_of_memory(error):
        deaths.report_memory(folder, phase, (str(error) or "MemoryError").splitlines()[0][:300])
        return EXPLAINED
    if isinstance(error, UserError | RunFailed):
        folder.say(f"Error: {error}", error=True)
        folder.update_status(error=str(error))
        return error.exit_code if isinstance(error, UserError) else EXPLAINED
    if "RLPIPE_COORDINATOR" in os.environ and is_from_xla(error):
        with folder.stacks_file.open("a") as stacks:  # for the report, in case no rank was lost
            traceback.print_exception(error, file=stacks)
        folder.log(f"Rank {os.environ['RLPIPE_RANK']} ends with: {error}")
        return LOST_PEER
    cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[-1][:200]}"
    deaths.report_crash(folder, phase, cause, "".join(traceback.format_exception(error)))
    return EXPLAINED


def is_from_xla(error: BaseException) -> bool:
    """Whether an error comes from XLA, which raises a JaxRuntimeError or a ValueError."""
    return "Runtime" in type(error).__name__ or bool(re.match(r"[A-Z_]{7,}: ", str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error reports a failed allocation, on the host or on a device."""
    signs = ("RESOURCE_EXHAUSTED", "out of memory", "Out of memory", "bad_alloc", "MemoryError")
    text = f"{type(error).__name__} {error}"
    return any(sign in text for sign in (*signs, "Could not allocate memory", "Failed to allocate"))


def serve(path: str, descriptor: int) -> NoReturn:
    """Train the run in a folder, report each phase to the descriptor, and exit."""
    gc.disable()  # imports and tracing make many objects that last, and little garbage
    folder, heartbeat = RunFolder(path), Heartbeat(descriptor)
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in (signal.SIGUSR2, signal.SIGHUP):  # the supervisor turns these into SIGTERM
        signal.signal(number, signal.SIG_IGN)
    stacks = folder.stacks_file.open("a")
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    log_to_console()
    if os.environ.get("RLPIPE_RANK", "0") != "0":  # only rank 0 logs progress
        LOGGER.setLevel(logging.ERROR)
    heartbeat.enter("startup")
    try:
        with log_to_file(folder.log_file):
            status = run_training(folder, heartbeat)
    except bdb.BdbQuit:
        status = STOPPED
    except Exception as error:
        status = report_error(folder, heartbeat.phase, error)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # at a normal exit, JAX would wait for ranks that may be gone


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
