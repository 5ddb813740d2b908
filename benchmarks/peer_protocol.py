"""What the peers' training scripts share: their arguments, their clock and the walking test.

They run in environments of their own, so this needs only NumPy. Each writes its `Result` as JSON.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

CONTROL_DT = 0.02  # s, in rlpipe and in both peers
EPISODES, COMMANDS = 16, 4  # of the walking test, and per episode
MAX_VELOCITY_ERROR, MAX_FALLS = 0.15, 1
MAX_GRAVITY_Z = -0.5  # in the base frame; above it, the robot has fallen
SCORE_GAP = 1.1  # the ratio of the times of two successive tests

# Commands (steps, episodes, 3) -> the velocity error in m/s and whether fallen, (steps, episodes).
Walk = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Shape:
    """The work of one PPO iteration, which all must share for their speeds to be compared."""

    rollout_steps: int
    epochs: int
    minibatches: int
    substeps: int
    layers: list[int]


@dataclass(frozen=True)
class Order:
    """What a peer is to do."""

    worlds: int
    seconds: float  # of training, after the first update
    gpu: bool = False
    shape: Shape | None = None  # None takes the peer's own recipe
    marks: int = 1  # the least number of clock readings
    test_s: float = 0  # the length of the walking test's episodes; 0 tests nothing
    options: dict[str, object] = field(default_factory=dict)  # that only one peer knows


@dataclass
class Result:
    """Seconds count from the launch, and leave out the time of the tests."""

    marks: list[tuple[float, int]] = field(default_factory=list)  # seconds and steps
    scores: list[dict[str, float]] = field(default_factory=list)
    walks: bool = False  # whether the last score passes
    peak_gb: float = 0  # on the host


class Finished(Exception):
    """Neither peer can stop on the clock, so their callbacks raise this."""


class Trial:
    """One run of a peer, by the command line that `peers.py` gives it."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser(description="benchmarks/peers.py runs this script.")
        parser.add_argument("order", type=json.loads)
        parser.add_argument("launched", type=float)
        parser.add_argument("result", type=Path)
        arguments = parser.parse_args()
        shape = arguments.order.pop("shape")
        self.order = Order(**arguments.order, shape=shape and Shape(**shape))
        self.result, self._file, self._zero = Result(), arguments.result, arguments.launched

    def mark(self, steps: int, walk: Walk) -> None:
        """Note that an update has ended, and test the policy if that is due. May raise Finished."""
        now, order, result = time.time() - self._zero, self.order, self.result
        result.marks.append((now, steps))
        over = now - result.marks[0][0] >= order.seconds and len(result.marks) >= order.marks
        due = over or not result.scores or now >= SCORE_GAP * result.scores[-1]["seconds"]
        if order.test_s and due:
            error, falls = score(*walk(walking_commands(order.test_s)))
            result.scores.append({"seconds": now, "velocity_error": error, "falls": falls})
            result.walks = error <= MAX_VELOCITY_ERROR and falls <= MAX_FALLS
            self._zero = time.time() - now
            print(result.scores[-1], flush=True)
        if over or result.walks:
            raise Finished

    def save(self) -> None:
        """Write the result where `peers.py` looks for it."""
        self.result.peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        self._file.write_text(json.dumps(asdict(self.result)))


def walking_commands(seconds: float) -> np.ndarray:
    """The commands of the test `walk`: (steps, episodes, 3), as vx, vy and yaw rate."""
    limits = np.array([1.0, 0.5, 1.0])
    drawn = np.random.default_rng(0).uniform(-limits, limits, (EPISODES, COMMANDS, 3))
    held = np.repeat(drawn, round(seconds / COMMANDS / CONTROL_DT), axis=1)
    return held.swapaxes(0, 1).astype(np.float32)


def score(errors: np.ndarray, fallen: np.ndarray) -> tuple[float, int]:
    """The mean velocity error and the number of falls. An episode ends with its first fall."""
    earlier_falls = np.cumsum(fallen, axis=0) - fallen
    return float(errors[earlier_falls == 0].mean()), int(fallen.any(axis=0).sum())
