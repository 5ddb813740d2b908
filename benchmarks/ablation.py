"""What each part of recipe=fast is worth: the table in docs/recipes.md.

    python benchmarks/ablation.py [PART ...] [--seed 11] [--steps 1e6] [--robot go1]

Runs go to outputs/ablation. Finished ones are only scored, and partial ones resume.
"""

import argparse
import json
from pathlib import Path

from timing import output_of
from walk_time import first_walk, often_saved, passes


def without_rewards(*names: str) -> list[str]:
    return [f"task.rewards.{name}=null" for name in names]


PARTS = {
    "nothing": [],
    "imitation": ["ppo.losses.imitation=null", "task.observations.scripted_gait=null"],
    "symmetry": ["ppo.symmetry=false"],
    "average": ["ppo.ema_steps=0"],
    "emphasis": ["network.emphasis={}"],
    "stride": without_rewards("stride"),
    "slopes": without_rewards("velocity_error", "yaw_error"),
    "scuffing": without_rewards("scuffing"),
    "stumbles": [*without_rewards("leap"), "task.events.stumble=null"],
    "stopping": without_rewards("idle_action", "braking"),
    "corners": [
        "task.commands.velocity.corners=0",
        *(f"task.commands.velocity.{share}=null" for share in ("swerves", "stops", "reversals")),
    ],
    "fall_cost": ["task.rewards.fall.weight=-8"],
    "schedules": ["schedules={}"],
}


def table_row(part: str, run: Path) -> str:
    """The steps to a first walk, and the final tests."""
    row, scores = first_walk(run)
    tests = json.loads((run / "eval.json").read_bytes())["tests"]
    walk, swerve, stand = (tests[name] for name in ("walk", "swerve", "stand"))
    cells = [
        part,
        f"{row['step'] / 1e6:.2f}M" if passes(scores) else "never",
        *(f"{walk[name]:.3f}" for name in ("velocity_error", "yaw_error", "slip")),
        f"{walk['falls']}, {swerve['falls'] + swerve['offbeat_falls']}, {stand['falls']}",
        f"{stand['footsteps']}, {100 * stand['drift']:.1f} cm",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Train without each part in turn, and print its row."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seed", default="11")
    parser.add_argument("--steps", default="1e6")
    parser.add_argument("--robot", default="go1")
    args = parser.parse_args()
    for part in args.parts:
        run = Path("outputs/ablation", f"{args.robot}-{args.seed}-{part}")
        settings = f"robot={args.robot}", f"seed={args.seed}", f"total_steps={args.steps}"
        quiet = "tracking=none", "render=none", "eval.every=0", *often_saved(4)
        output_of("-m", "rlpipe", *settings, *quiet, *PARTS[part], f"exp_dir={run}")
        print(table_row(part, run), flush=True)


if __name__ == "__main__":
    main()
