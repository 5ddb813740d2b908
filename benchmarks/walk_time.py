"""How long a run took to walk: from its launch to the first checkpoint that passes the test."""

import json
from dataclasses import dataclass

from peer_protocol import MAX_FALLS, MAX_VELOCITY_ERROR
from timing import Measured, output_of

MIN_SWING_S, MAX_SLIP = 0.12, 0.1  # of a real gait
FIGURES = ("velocity_error", "yaw_error", "falls", "swing_s", "slip")
WALK_ALONE = ("device=cpu", "eval.episodes=16", "task.tests.swerve=null", "task.tests.stand=null")
WORTH_A_TEST = 0.45  # the velocity error in training, which has noise, stumbles and swerves


def often_saved(every_s: float) -> list[str]:
    """The overrides that leave checkpoints to be tested."""
    return [f"checkpoint.every_s={every_s}", "checkpoint.keep=1000"]


@dataclass(frozen=True)
class Walked:
    """The first checkpoint that walks with a real gait, or else the last one."""

    walks: bool
    seconds: float
    step: int
    scores: dict[str, float]

    def __str__(self) -> str:
        scores = ", ".join(f"{name} {value}" for name, value in self.scores.items())
        when = "after" if self.walks else "not within"
        return f"{when} {self.seconds:.0f} s ({self.step:,} steps: {scores})"


def passes(scores: dict[str, float]) -> bool:
    """Whether these scores of the walking test are of tracking commands with a real gait."""
    tracks = scores["velocity_error"] <= MAX_VELOCITY_ERROR and scores["falls"] <= MAX_FALLS
    return tracks and scores["swing_s"] >= MIN_SWING_S and scores["slip"] <= MAX_SLIP


def time_to_walk(run: Measured) -> Walked:
    """Put the run's checkpoints to the walking test, one after the other."""
    saved = [row for row in run.rows if (run.folder / "checkpoints" / str(row["step"])).exists()]
    promising = [row for row in saved[:-1] if row["task/velocity_error"] < WORTH_A_TEST]
    for row in [*promising, saved[-1]]:
        step = int(row["step"])
        named = f"exp_dir={run.folder}", f"checkpoint.load={step}"
        output_of("-m", "rlpipe", "eval", *named, *WALK_ALONE)
        walk = json.loads((run.folder / "eval.json").read_bytes())["tests"]["walk"]
        scores = {name: walk[name] for name in FIGURES}
        if passes(scores):
            break
    return Walked(passes(scores), row["perf/time"] - run.launched, step, scores)
