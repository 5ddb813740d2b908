"""How many steps a study with pruning takes to reach the best return of a random search without.

    python benchmarks/search.py [--repeats 0 1 2] [--parallel 1]

Studies go to outputs/search/, and resume. Each repeat has its own seeds, for training and sampling.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from rlpipe.runs.study import Study, StudyTrial

SPACE = [
    "ppo.lr=tag(log,interval(1e-5,1e-2))",
    "ppo.epochs=choice(2,4,8)",
    "ppo.gamma=interval(0.8,0.995)",
    "ppo.gae_lambda=interval(0.3,1)",
    "ppo.entropy=tag(log,interval(1e-5,0.1))",
    "ppo.init_std=tag(log,interval(0.1,2))",
    "ppo.target_kl=tag(log,interval(0.001,0.1))",
    "num_envs=choice(64,128,256)",
]
EPISODES, EPISODE_STEPS = 4, 250
FIXED = ["task=cartpole", "total_steps=120000", "eval.every=0", f"eval.episodes={EPISODES}"]
TRIALS, AT_A_TIME = 40, 5


def trials_of(folder: Path, *overrides: str) -> list[StudyTrial]:
    """Run a study, or go on with it."""
    command = [sys.executable, "-m", "rlpipe", "-m", "search=optuna", *SPACE, *FIXED, *overrides]
    command += ["render=none", "tracking=none", f"exp_dir={folder}"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    study = Study.at(folder)
    assert study
    return study.trials()


def main() -> None:
    """Print each repeat's share of the random search's steps, and the median."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--parallel", type=int, default=1)
    args, shares = parser.parse_args(), []
    for repeat in args.repeats:
        own = [f"seed={repeat}", f"launcher.parallel={args.parallel}"]
        plain = ["search.sampler=random", "search.pruner=none", f"search.seed={100 + repeat}"]
        folder = Path(f"outputs/search/{repeat}")
        random = trials_of(folder / "random", *own, *plain, f"search.trials={TRIALS}")
        target, budget = max(t.value or 0 for t in random), sum(t.steps for t in random)
        count, spent, best = 0, 0, 0.0
        while best < target and spent < budget:
            if count % AT_A_TIME == 0:
                more = f"search.seed={repeat}", f"search.trials={count + AT_A_TIME}"
                pruned = trials_of(folder / "pruned", *own, *more)
            trial, count = pruned[count], count + 1
            # The evaluations that pruning needs are charged to it.
            spent += trial.steps + len(trial.reports) * EPISODES * EPISODE_STEPS
            best = max(best, trial.value or 0) if trial.state == "finished" else best
        shares.append(spent / budget)
        print(
            f"repeat {repeat}: random search reaches {target:.3f} in {budget:,} steps; with pruning, "
            f"{best:.3f} after {count} trials and {shares[-1]:.0%} of the steps",
            flush=True,
        )
    print(f"median: {statistics.median(shares):.0%}")


if __name__ == "__main__":
    main()
