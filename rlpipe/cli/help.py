"""The texts of --help and --cfg job."""

from collections.abc import Mapping

import yaml

from rlpipe.config.sources import GROUPS, Sources
from rlpipe.errors import UserError, suggest
from rlpipe.prepare.request import Request


def shown_config(request: Request) -> str:
    """The text of --cfg job."""
    values = request.training_config().to_dict()
    for part in request.package.split(".") if request.package else []:
        sections = values if isinstance(values, dict) else {}
        if part not in sections:
            raise UserError(f"--package: no section {part}. {suggest(part, sections)}")
        values = values[part]
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def usage(commands: Mapping[str, str], sources: Sources) -> str:
    """The text of --help."""
    listed = "\n".join(f"  {name:<11}{purpose}" for name, purpose in commands.items())
    groups = "\n".join(f"  {group:<11}{', '.join(sources.options(group))}" for group in GROUPS)
    return f"""\
usage: rlpipe [COMMAND] [key=value ...] [-m] [--cfg job] [--config-dir FOLDER]

Train robot policies with PPO or SAC in MuJoCo.

Commands:
{listed}

Choices (robot also takes any MuJoCo Menagerie name; debug takes a list):
{groups}

Common keys:
  exp_dir, name, seed, num_envs, total_steps, init_from, robot.path, ppo.lr, tracking.uri

Flags:
  -m, --multirun           sweep over comma-separated values, or search with search=optuna
  -c, --cfg job            print the whole config and exit; -p SECTION prints a part
  -cd, --config-dir DIR    also look for YAML files in DIR; -cn NAME picks the top one
                           a run's folder as DIR repeats that run

Examples:
  rlpipe task=walking
  rlpipe task=walking robot=custom robot.path=my_robot.urdf exp_dir=outputs/mine
  rlpipe -m task=cartpole ppo.lr=1e-3,3e-4 seed=0,1,2
  rlpipe -m task=cartpole search=optuna 'ppo.lr=tag(log,interval(1e-5,1e-2))'
  rlpipe exp_dir=outputs/mine debug=nan"""
