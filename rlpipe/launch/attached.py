"""The process that `rlpipe.train` starts. It saves and stops once the calling program is gone."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from rlpipe.launch.entry import run_and_exit
from rlpipe.launch.standby import start_standby

POLL_S = 0.2


def command(arguments: list[str]) -> list[str]:
    """The command line of a training process that stops when this process ends."""
    return [sys.executable, "-u", "-m", "rlpipe.launch.attached", str(os.getpid()), *arguments]


@contextlib.contextmanager
def ending_after(process: "subprocess.Popen[str]") -> Iterator[None]:
    """Forward SIGTERM to `process`, and delay this program's own end until the block exits.

    Nothing changes if the program has its own SIGTERM handler, or outside the main thread.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        process.terminate()

    signal.signal(signal.SIGTERM, forward)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)
            raise SystemExit(128 + signal.SIGTERM)  # PID 1 in a container ignores that signal


def _stop_when_orphaned(parent: int) -> None:
    """Send this process SIGTERM once its parent is gone."""
    while os.getppid() == parent:
        time.sleep(POLL_S)
    os.kill(os.getpid(), signal.SIGTERM)


def _train(arguments: list[str]) -> int:
    if "launcher=slurm" not in arguments:
        start_standby()
    from rlpipe.launch.train import train
    from rlpipe.prepare.request import parse
    from rlpipe.prepare.trials import single_trial
    from rlpipe.system.console import log_to_console

    log_to_console()
    request = parse(arguments)
    request.warn_of_hidden_files()
    return train(single_trial(request), request.typed)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_orphaned, args=[int(sys.argv[1])], daemon=True).start()
    run_and_exit(lambda: _train(sys.argv[2:]))
