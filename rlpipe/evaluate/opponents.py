"""The second agent of a two-player task. Training and evaluation reach self-play only from here."""

from pathlib import Path
from typing import Any, NamedTuple

from rlpipe.config.sections.task import Opponent
from rlpipe.env.self_play.league import League
from rlpipe.env.training_env import OpponentPolicy, TrainingEnv
from rlpipe.evaluate.policies import load_weights
from rlpipe.learn.algorithm import Algorithm
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.trees import from_arrays


class SavedLeague(NamedTuple):
    """A checkpoint's league, ready to be played against."""

    env: TrainingEnv  # its opponent has the weights given to `with_initial_policy`
    members: dict[int, Any]  # weights by snapshot number, oldest first
    win_score: str  # the name of the score that is the share of bouts won


def add_opponent(
    env: TrainingEnv, checkpoint: Path, precision: str, learner: Algorithm | None = None
) -> TrainingEnv:
    """Have the task's second agent played, if it has one. Only training passes a `learner`.

    `checkpoint` is read only with task.opponent.kind=run.
    """
    frozen = None
    if _opponent_of(env, "run"):
        frozen = _as_opponent(*load_weights(Checkpoint.verified(checkpoint), precision, env.spec))
    return env.with_opponent(None if learner is None else _as_opponent(learner), frozen)


def load_league(
    env: TrainingEnv, algorithm: Algorithm, weights: Any, checkpoint: Checkpoint
) -> SavedLeague | None:
    """The league that a checkpoint holds, or None if the task has none."""
    if not (opponent := _opponent_of(env, "league")):
        return None
    shapes = League.of(weights, opponent.league_size)
    league = from_arrays(shapes, checkpoint.arrays(), "experience.env.shared.extra.")
    numbers = range(max(0, league.joined - league.slots), league.joined)
    return SavedLeague(
        env.unwrapped.with_opponent(None, _as_opponent(algorithm)),
        {number: league.member(number % league.slots) for number in numbers},
        f"ended_{opponent.win}",
    )


def _opponent_of(env: TrainingEnv, kind: str) -> Opponent | None:
    opponent = env.task.config.opponent if env.task else None
    return opponent if opponent and opponent.kind == kind else None


def _as_opponent(algorithm: Algorithm, weights: Any = None) -> OpponentPolicy:
    return OpponentPolicy(algorithm.apply, algorithm.actor_group, algorithm.carry_size, weights)
