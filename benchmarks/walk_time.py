"""How long a run took to walk: from its launch to the first checkpoint that passes the test."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from peer_protocol import MAX_FALLS, MAX_VELOCITY_ERROR
from timing import Measured, read_rows

from rlpipe.config.validate import updated
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder

MIN_SWING_S, MAX_SLIP = 0.12, 0.1  # of a real gait
FIGURES = ("velocity_error", "yaw_error", "falls", "swing_s", "slip")
WORTH_A_TEST = 0.45  # the velocity error in training, which has noise, pushes and swerves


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


def first_walk(path: Path) -> tuple[dict[str, float], dict[str, float]]:
    """The metrics and the walk test's scores of the first checkpoint that passes, or the last."""
    from rlpipe.assemble import env_settings, load_policy, task_tests
    from rlpipe.env.factory import build_env
    from rlpipe.evaluate.task_tests import judged
    from rlpipe.export.bundle import export

    run = RunFolder(path)
    config = updated(run.config(), {"physics.engine": "native", "device": "cpu"})
    env = build_env(env_settings(config, run.model), run.model, 1, training=False)
    tests = task_tests(config)._replace(episodes={"walk": 16})
    saved = [row for row in read_rows(path) if (run.checkpoints / str(row["step"])).exists()]
    promising = [row for row in saved[:-1] if row["task/velocity_error"] < WORTH_A_TEST]
    for row in [*promising, saved[-1]]:
        checkpoint = checkpoints.find(path, int(row["step"]))
        with tempfile.TemporaryDirectory() as scratch:
            policy, folder = load_policy(checkpoint, config, env.spec), Path(scratch, "export")
            export(env, policy, checkpoint.step, run.model, folder, None)
            walk = judged(tests.run(env, folder))["tests"]["walk"]
        if passes(scores := {name: walk[name] for name in FIGURES}):
            break
    return row, scores


def time_to_walk(run: Measured) -> Walked:
    """The time from a run's launch to its `first_walk`."""
    row, scores = first_walk(run.folder)
    return Walked(passes(scores), row["perf/time"] - run.launched, int(row["step"]), scores)
