"""How many steps a study with pruning takes to reach the best return of a random search without.

    python benchmarks/search.py [--repeats 0 1 2]

Trials are proposed and pruned by rlpipe's own code and defaults, and trained by its own iteration.
But they run in this process and share their compiled programs: as a process of its own, a cartpole
trial would spend most of its time starting. Each repeat has its own seeds, to train and to sample.
"""

import argparse
import functools
import statistics
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from rlpipe.assemble import evaluation_env, make_trainer
from rlpipe.config.compose import compose
from rlpipe.config.overrides import split_space
from rlpipe.config.sections.search import Params, Search
from rlpipe.evaluate.episodes import Player
from rlpipe.physics.compiling import options_for
from rlpipe.prepare.folder import planned
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import Record, StudyTrial
from rlpipe.search.optimizer import propose, should_prune
from rlpipe.training.programs import seed_key

SPACE = [
    "ppo.lr=tag(log,interval(1e-5,1e-2))",
    "ppo.gamma=interval(0.9,0.995)",
    "ppo.gae_lambda=interval(0.5,1)",
    "ppo.entropy=tag(log,interval(1e-5,0.1))",
    "ppo.clip=interval(0.05,0.5)",
    "ppo.init_std=tag(log,interval(0.1,2))",
    "ppo.epochs=choice(2,4,8)",
    "num_envs=choice(64,128,256)",
]
SHAPING = ("ppo.epochs", "num_envs")  # each of their values needs programs of its own
STEPS, EPISODES, TRIALS = 368_640, 4, 40
FIXED = ["task=cartpole", "device=cpu", f"total_steps={STEPS}"]


@functools.cache
def programs(*overrides: str) -> tuple[Any, ...]:
    """The trainer and the player; and a start and an iteration, with PPO's numbers as arguments."""
    with planned(compose([*FIXED, *overrides])) as plan:
        trainer = make_trainer(plan.config, plan.model, {})
        env = evaluation_env(plan.config, plan.model, {}, EPISODES)
    ppo, jit = trainer.algorithm, functools.partial(jax.jit, compiler_options=options_for())
    usual = ppo.objective

    def start(key: jax.Array, numbers: dict[str, float]) -> Any:
        ppo.settings = usual.config.model_copy(update=numbers)
        state, ppo.settings = trainer.start(key), usual.config
        return state

    def learn(learner: Any, rollout: Any, schedule: Any) -> Any:
        return trainer.learn(learner, rollout, schedule)[0]

    return trainer, Player(env, ppo, "native"), jit(start), jit(trainer.collect), jax.jit(learn)


def returns_of(params: Params, seed: int, checks: int) -> Iterator[tuple[int, float]]:
    """Train, and give the step and the evaluation's return at each check."""
    trainer, player, start, collect, learn = programs(*(f"{k}={params[k]}" for k in SHAPING))
    numbers = {k.removeprefix("ppo."): float(v) for k, v in params.items() if k not in SHAPING}
    state, batch = start(seed_key(seed), numbers), trainer.budget.batch_steps
    learner, experience = state.learner, state.experience
    for step in range(batch, STEPS + 1, batch):
        experience, rollout, _ = collect(learner, experience)
        counts = np.array([seed, step // batch], np.uint32)
        values = {f"ppo.{name}": np.float32(value) for name, value in numbers.items()}
        learner = learn(learner, rollout, (counts, *trainer.schedule(step)[1:3], values))
        if step * checks % STEPS == 0:
            yield step, player.evaluate(trainer.algorithm.policy(learner)).scores["return"]


def study(search: Search, seed: int) -> Iterator[StudyTrial]:
    """Trial after trial, without end."""
    record = Record(search=search, space=split_space(SPACE)[1], reference={}, values={})
    trials: list[StudyTrial] = []
    while True:
        number = len(trials)
        params = propose(record, trials, number)
        status: dict[str, Any] = {"trial": {"params": params}, "reports": {}}
        trials.append(StudyTrial(number, {0: (RunFolder("."), status)}, 1))
        for check, (step, value) in enumerate(returns_of(params, seed, search.checks), 1):
            if step < STEPS:
                status["reports"][check] = value
                if should_prune(record, trials, number):
                    break
        state = "pruned" if step < STEPS else "finished"
        status["outcome"] = {"state": state, "value": value, "step": step}
        yield trials[-1]


def main() -> None:
    """Print each repeat's share of the random search's steps, and the median."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", nargs="+", type=int, default=[0, 1, 2])
    usual, plain = compose([]).search, {"sampler": "random", "pruner": "none", "checks": 1}
    shares = []
    for repeat in parser.parse_args().repeats:
        random = study(usual.model_copy(update=plain | {"seed": 100 + repeat}), repeat)
        target, spent, best = max(next(random).value or 0 for _ in range(TRIALS)), 0, 0.0
        for trial in study(usual.model_copy(update={"seed": repeat}), repeat):
            # The evaluations that pruning needs are charged to it.
            spent += trial.steps + len(trial.reports) * EPISODES * 250
            best = max(best, trial.value or 0) if trial.state == "finished" else best
            if best >= target or spent >= TRIALS * STEPS:
                break
        shares.append(spent / (TRIALS * STEPS) if best >= target else np.inf)
        print(
            f"repeat {repeat}: random search reaches {target:.3f}; with pruning, {best:.3f} after "
            f"{trial.number + 1} trials and {spent / (TRIALS * STEPS):.0%} of the steps",
            flush=True,
        )
    print(f"median: {statistics.median(shares):.0%}")


if __name__ == "__main__":
    main()
