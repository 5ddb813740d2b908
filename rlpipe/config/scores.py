"""Choosing the metric that ranks runs: the return, or the task's own if the rewards differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rlpipe.config.changes import under, varying
from rlpipe.config.schema import Config
from rlpipe.config.sections.base import Direction
from rlpipe.config.validate import flatten

AUTO, RETURN = "auto", "eval/return"
# The keys that define an episode's return. Walking's rewards read the robot keys among them.
REWARDS = (
    *("task.rewards", "task.episode_s", "task.make", "task.env", "task.clip", "robot.name"),
    *("robot.height", "robot.gait_period", "robot.swing_height", "robot.slip_scale"),
    *("robot.gait", "task.min_reward"),
)
SUMS_OF_REWARDS = (RETURN, "eval/return_std", "episode/return", "reward/total")


class Score(NamedTuple):
    """A key of metrics.jsonl, and whether it is maximised or minimised."""

    metric: str
    direction: Direction

    @property
    def sign(self) -> int:
        """1 or -1, such that a larger `sign * metric` is better."""
        return 1 if self.direction == "maximize" else -1


def defining_values(config: Config) -> dict[str, Any]:
    """The config by dotted key, with curricula and schedules at their end, as in evaluation."""
    ends = {term.key: term.end for term in config.task.curriculum.values()}
    ends |= {key: plan.plain(config.total_steps or 0) for key, plan in config.schedules.items()}
    return flatten(config.to_dict()) | ends


def unequal_parts(metric: str, rows: list[dict[str, Any]]) -> list[str]:
    """The keys that define `metric` and differ between the rows, making it incomparable."""
    group, _, name = metric.partition("/")
    terms = {
        "eval": [f"task.metrics.{name}", f"task.terminations.{name.removeprefix('ended_')}"],
        "task": [f"task.metrics.{name}"],
        "reward": [f"task.rewards.{name}"],
    }
    parts = REWARDS if metric in SUMS_OF_REWARDS else terms.get(group, [])
    return varying([{key: row[key] for key in row if under(key, parts)} for row in rows])


def choose_score(
    metric: str, direction: str, configs: Sequence[Config], rows: list[dict[str, Any]]
) -> Score | None:
    """Fill in a metric or direction that is `auto`. `rows` are the configs' `defining_values`.

    Returns None if the rewards differ, and the tasks have none of their `task.scores` in common.
    """
    own = [_own_scores(config) for config in configs]
    if metric == AUTO:
        shared = [f"eval/{name}" for name in own[0] if all(name in scores for scores in own)]
        fair = (key for key in (RETURN, *shared) if not unequal_parts(key, rows))
        if not (metric := next(fair, "")):
            return None
    if direction == AUTO:
        group, _, name = metric.partition("/")
        known = [scores[name] for scores in own if name in scores and group in ("eval", "task")]
        direction = known[0] if known else "maximize"
    return Score(metric, "minimize" if direction == "minimize" else "maximize")


def _own_scores(config: Config) -> dict[str, Direction]:
    """`task.scores`, without those whose term was removed. With `task.make`, all are kept."""
    task = config.task
    scored = {*task.metrics, *(f"ended_{name}" for name in task.terminations)}
    scored |= {"length", "terminated", "ended_time_out"}
    return {name: way for name, way in task.scores.items() if task.make or name in scored}
