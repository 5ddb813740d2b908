"""The second agent of a two-player task. Training and evaluation reach self-play only from here."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlpipe.config.sections.task import Opponent
from rlpipe.env.self_play.league import League
from rlpipe.env.training_env import OpponentPolicy, TrainingEnv
from rlpipe.evaluate.policies import load_weights
from rlpipe.evaluate.runner import PolicyRunner
from rlpipe.learn.algorithm import Algorithm
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.trees import from_arrays


def add_opponent(
    env: TrainingEnv, linked: Mapping[str, Path], precision: str, learner: Algorithm | None = None
) -> TrainingEnv:
    """Wrap a two-player task so that it plays its opponent. Only training passes a `learner`.

    `linked` has the checkpoint of each of the task's `links`.
    """
    frozen = None
    if _opponent_of(env, "run"):
        checkpoint = Checkpoint.verified(linked["opponent"])
        frozen = _as_opponent(*load_weights(checkpoint, precision, env.spec))
    return env.with_opponent(None if learner is None else _as_opponent(learner), frozen)


def against_league(runner: PolicyRunner, checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The share of bouts won against each snapshot in a checkpoint's league, oldest first."""
    env, algorithm = runner.player.env, runner.player.algorithm
    if not (algorithm and (opponent := _opponent_of(env, "league"))):
        return []
    shapes = League.of(runner.weights, opponent.league_size)
    league = from_arrays(shapes, checkpoint.arrays(), "experience.env.shared.extra.")
    player = replace(runner.player, env=env.unwrapped.with_opponent(None, _as_opponent(algorithm)))
    results = []
    for number in range(max(0, league.joined - league.slots), league.joined):
        member = league.member(number % league.slots)
        scores = player.evaluate(runner.weights, runner.starts, {}, member).scores
        results.append({"snapshot": number, "won": scores[f"ended_{opponent.win}"]})
    return results


def _opponent_of(env: TrainingEnv, kind: str) -> Opponent | None:
    opponent = env.task.config.opponent if env.task else None
    return opponent if opponent and opponent.kind == kind else None


def _as_opponent(algorithm: Algorithm, weights: Any = None) -> OpponentPolicy:
    return OpponentPolicy(algorithm.apply, algorithm.actor_group, algorithm.carry_size, weights)
