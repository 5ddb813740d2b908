"""Multi-node runs. Rank 0 supervises, and tells the others when to start and stop a worker.

The ranks communicate through files in the run folder, which all nodes share.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from rlpipe.launch.environment import jax_environment
from rlpipe.launch.slurm.queue import ask_slurm
from rlpipe.launch.standby import start_worker
from rlpipe.runs.files import read_json, write_json
from rlpipe.runs.folder import RunFolder
from rlpipe.system.heartbeat import STOPPED


def _own_address() -> str:
    """This node's IP address on the route to another node. Its host name may be loopback."""
    nodes = f"--nodes={os.environ['SLURM_JOB_NODELIST']}"
    query = ["sinfo", "--all", "--noheader", "--Node", nodes, "--format=%N %o"]
    listing = ask_slurm(query, tries=5)  # --all, since the job's partition may be hidden
    addresses = dict(line.split() for line in listing.splitlines())
    del addresses[os.environ["SLURMD_NODENAME"]]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((min(addresses.values()), 1))  # picks the route, and sends nothing
        return probe.getsockname()[0]


class Rendezvous:
    """The files through which rank 0 coordinates the other ranks of one job."""

    def __init__(self, folder: RunFolder, job: str) -> None:
        """`job` must differ after each requeue, so that no rank follows stale orders."""
        self.folder, self.path = folder, folder.path / ".ranks" / job
        self.orders = self.path / "orders.json"

    def start_attempt(self, attempt: int) -> dict[str, str]:
        """Tell the other ranks to start a new worker. Returns rank 0's environment variables."""
        for old in self.path.parent.glob("*"):
            if old != self.path:
                shutil.rmtree(old, ignore_errors=True)
        self.path.mkdir(parents=True, exist_ok=True)
        host = os.environ.get("RLPIPE_HOST") or _own_address()
        with socket.socket() as probe:
            probe.bind((host, 0))
            address = f"{host}:{probe.getsockname()[1]}"
        write_json(self.orders, {"attempt": attempt, "address": address})
        return {"RLPIPE_COORDINATOR": address, "RLPIPE_RANK": "0"}

    def dismiss(self) -> None:
        """Tell the other ranks to stop their workers and exit."""
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.orders, {"attempt": None})

    def dead_rank(self, attempt: int) -> str | None:
        """The number of a rank whose worker has died in this attempt, if any."""
        return next((file.suffix[1:] for file in self.path.glob(f"dead-{attempt}.*")), None)

    def follow(self, rank: int) -> None:
        """Start and stop this rank's worker on rank 0's orders, until dismissed."""
        for number in (signal.SIGTERM, signal.SIGUSR2):  # rank 0 stops all at one iteration
            signal.signal(number, lambda *_: None)
        attempt, worker = -1, None
        while attempt is not None:
            time.sleep(0.2)
            with contextlib.suppress(FileNotFoundError):
                orders = read_json(self.orders)
                if orders["attempt"] != attempt:
                    attempt = orders["attempt"]
                    if worker:
                        worker.kill()
                        worker.wait()
                    worker = None if attempt is None else self._start(rank, orders["address"])
            if worker and worker.poll() not in (None, 0, STOPPED):
                Path(self.path, f"dead-{attempt}.{rank}").touch()

    def _start(self, rank: int, address: str) -> "subprocess.Popen[bytes]":
        environment = os.environ | jax_environment(self.folder.launch_config())
        environment |= {"RLPIPE_COORDINATOR": address, "RLPIPE_RANK": str(rank)}
        with open(os.devnull, "wb") as heartbeat:  # a stalled rank stalls rank 0, which is watched
            return start_worker(self.folder.path, environment, heartbeat.fileno())
