"""The metric that ranks a set of configs: their return, or where that is unfair, the task's own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rlpipe.config.changes import under, varying
from rlpipe.config.schema import Config
from rlpipe.config.sections.base import Direction
from rlpipe.config.validate import flatten

AUTO, RETURN = "auto", "eval/return"
# The keys that say what an episode's return is made of. Walking's rewards read those of the robot.
REWARDS = (
    *("task.rewards", "task.episode_s", "task.make", "task.env", "task.clip", "robot.name"),
    *("robot.height", "robot.gait_period", "robot.swing_height", "robot.slip_scale"),
    "task.min_reward",
)
SUMS_OF_REWARDS = (RETURN, "eval/return_std", "episode/return", "reward/total")


class Score(NamedTuple):
    """A key of metrics.jsonl, and which way is better."""

    metric: str
    direction: Direction

    @property
    def sign(self) -> int:
        """The factor that makes more of it better."""
        return 1 if self.direction == "maximize" else -1


def defining_values(config: Config) -> dict[str, Any]:
    """The config's dotted keys. An evaluation has a ramped one at its end."""
    ends = {term.key: term.end for term in config.task.curriculum.values()}
    ends |= {key: plan.plain(config.total_steps or 0) for key, plan in config.schedules.items()}
    return flatten(config.to_dict()) | ends


def unequal_parts(metric: str, rows: list[dict[str, Any]]) -> list[str]:
    """The keys that define `metric` and differ between the rows, so that it is no fair score."""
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

    None if the rewards differ, and the tasks have none of their `task.scores` in common.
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
    """Without those whose term has been taken out. A task that `make` builds has no terms."""
    task = config.task
    scored = {*task.metrics, *(f"ended_{name}" for name in task.terminations)}
    scored |= {"length", "terminated", "ended_time_out"}
    return {name: way for name, way in task.scores.items() if task.make or name in scored}
