"""Evaluations in a process of their own, on the host's cores and engine.

A thread would not do. Tracing holds the GIL, which Warp needs at every step, so a GPU would nearly
stand still meanwhile.
"""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.episodes import Player, Result, Starts
from rlpipe.learn.algorithm import state_shapes
from rlpipe.system.heartbeat import STOP_SIGNALS, die_with_parent

NICENESS = 10


class HostPlayer:
    """The training process's handle on the evaluating process, which serves requests in order."""

    def __init__(self, make_player: Callable[[], Player]) -> None:
        """Start the process, which calls `make_player`. That must be picklable."""
        self.connection, theirs = Pipe()
        self.thread = ThreadPoolExecutor(1)
        # The child inherits the blocked signals, so it survives a stop and returns its last scores.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                env=os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self.thread.submit(self.connection.send, make_player)

    def submit(self, weights: Any, starts: Starts) -> Future[Result]:
        """Request an evaluation of a policy's weights, which are on the host."""
        return self.thread.submit(self._ask, jax.tree.leaves(weights), starts)

    def close(self) -> None:
        """End the process, whatever it is doing."""
        self.process.kill()
        self.process.wait()
        self.thread.shutdown(cancel_futures=True)
        self.connection.close()

    def _ask(self, leaves: list[np.ndarray], starts: Starts) -> Result:
        try:
            self.connection.send((leaves, starts))
            answer: Result | Exception = self.connection.recv()
        except (EOFError, OSError):
            raise RunFailed(
                f"The process that evaluates the policy died, with status {self.process.wait()}. "
                "If the host is short of memory, lower eval.episodes. With eval.background=false, "
                "the training device evaluates instead. What was saved is intact."
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(connection: Connection) -> None:
    player = connection.recv()()
    algorithm = player.algorithm
    shapes, structure = jax.tree.flatten(jax.eval_shape(algorithm.policy, state_shapes(algorithm)))
    # This compiles the program while training has no weights to score yet.
    player.evaluate(
        jax.tree.unflatten(structure, [np.zeros(leaf.shape, leaf.dtype) for leaf in shapes])
    )
    while True:
        leaves, starts = connection.recv()
        connection.send(player.evaluate(jax.tree.unflatten(structure, leaves), starts))


def main() -> None:
    """Serve evaluations. The argument is the file descriptor of the connection."""
    die_with_parent()
    os.nice(NICENESS)
    connection = Connection(int(sys.argv[1]))
    try:
        _serve(connection)
    except (EOFError, ConnectionError):  # training has ended
        return
    except UserError as error:
        failure: Exception = UserError(str(error))
    except Exception:
        failure = RuntimeError(f"The evaluation failed:\n{traceback.format_exc().rstrip()}")
    connection.send(failure)
    # Keep reading, or the training process would fail to send its request, and miss the error.
    while connection.recv():
        connection.send(failure)


if __name__ == "__main__":
    main()
