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
    """The command line of a training that does not outlive this process."""
    return [sys.executable, "-u", "-m", "rlpipe.launch.attached", str(os.getpid()), *arguments]


@contextlib.contextmanager
def ending_after(process: "subprocess.Popen[str]") -> Iterator[None]:
    """Hold back a SIGTERM that would end this program, until `process` has saved and ended.

    Where the program has a handler of its own, or this is not its main thread, nothing changes.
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
            raise SystemExit(128 + signal.SIGTERM)  # a container's first process is not ended so


def _stop_without(parent: int) -> None:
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
    threading.Thread(target=_stop_without, args=[int(sys.argv[1])], daemon=True).start()
    run_and_exit(lambda: _train(sys.argv[2:]))
