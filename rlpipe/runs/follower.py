"""The process that mirrors a live run into MLflow, until its standard input closes."""

import os
import sys
import threading
import time

from rlpipe.runs.folder import RunFolder
from rlpipe.runs.tracking import without_password

EVERY_S = 15
BLOCKED_S = 4
TURN_S = 120  # many trials that end together take turns at one store


def main() -> None:
    folder, uri = RunFolder(sys.argv[1]), os.environ["MLFLOW_TRACKING_URI"]
    os.nice(10)
    ending, in_store = threading.Event(), threading.Event()

    def give_up(cause: str) -> None:
        folder.say(
            without_password(f"MLflow at {uri} is not up to date ({cause}). ")
            + f"The run folder holds everything; catch up with: rlpipe sync {folder.argument}",
            error=True,
        )

    def watch() -> None:
        """Once the run has ended, a call that sits idle is waiting on a lock or a dead server."""
        os.read(0, 1)
        ending.set()
        deadline = time.monotonic() + TURN_S
        while True:
            if time.monotonic() > deadline and not in_store.is_set():
                give_up("another process holds the store")
                os._exit(1)
            used, waiting = time.process_time(), in_store.is_set()
            time.sleep(BLOCKED_S)
            if waiting and in_store.is_set() and time.process_time() - used < 0.02:
                give_up("it does not answer, or is locked")
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    while not folder.metrics_file.exists():  # until then, the worker needs the cores to compile
        if ending.wait(0.5) and not folder.metrics_file.exists():
            return
    from rlpipe.runs.mirror import Mirror

    mirror, warned = Mirror(uri), False
    while True:
        last = ending.is_set()
        try:
            with mirror.turn():
                in_store.set()
                mirror.sync(folder)
        except Exception as error:  # whatever is wrong with the tracker, training goes on
            if last or not warned:
                give_up(str(error).splitlines()[0][:200])
            warned = True
        in_store.clear()
        if last:
            return
        ending.wait(EVERY_S)


if __name__ == "__main__":
    main()
    os._exit(0)  # tearing MLflow's modules down takes a second
