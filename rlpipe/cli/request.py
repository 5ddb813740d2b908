"""Hydra's flags and overrides, as a command receives them."""

import argparse
import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from rlpipe.cli.training_config import last_value, training_config
from rlpipe.config.compose import compose
from rlpipe.config.limits import require_evaluable
from rlpipe.config.overrides import expand, key_of, split_space
from rlpipe.config.schema import Config
from rlpipe.config.search import as_overrides
from rlpipe.config.sources import GROUPS, Sources
from rlpipe.errors import UserError, suggest
from rlpipe.runs import recovery
from rlpipe.runs.folder import RunFolder, find_all_runs


@dataclass(frozen=True)
class Request:
    """What the user has typed after the command's name."""

    typed: list[str]
    sources: Sources
    multirun: bool
    help: bool
    show: str | None
    package: str | None

    @property
    def overrides(self) -> list[str]:
        """Those of a command that takes one run, fit for Hydra."""
        return expand(self.typed, False, self.sources)[0]

    @property
    def trials(self) -> list[list[str]]:
        """The overrides of each trial: of one, without -m."""
        if not self.searches:
            return expand(self.typed, self.multirun, self.sources)
        fixed, space = split_space(self.typed, self.sources)
        return [fixed + as_overrides(space, {key: axis.at(0.5) for key, axis in space.items()})]

    @property
    def searches(self) -> bool:
        """Whether it asks for a study. Its `trials` are then just one point of the space."""
        typed = [t.partition("=")[2] for t in self.typed if key_of(t) in ("search", "search.kind")]
        if not self.multirun or typed or not self.sources.top_file:
            return self.multirun and typed[-1:] == ["optuna"]
        fixed, _ = split_space(self.typed, self.sources)
        with contextlib.suppress(UserError):  # it may need a swept key
            return compose(fixed, self.sources).search.kind == "optuna"
        return False

    @property
    def exp_dir(self) -> str | None:
        """The folder that was typed, if any."""
        return last_value(self.trials[0], "exp_dir")

    def names(self, *keys: str) -> bool:
        """Whether any of these keys was typed."""
        return any(key_of(text) in keys for text in self.typed)

    def training_config(self) -> Config:
        """A command that names a run but no task or robot starts from that run's own config."""
        return training_config(self.overrides, self.sources)[0]

    def warn_of_hidden_files(self) -> None:
        """Name the files in --config-dir that have no effect."""
        if self.sources.folder and not RunFolder(self.sources.folder).holds_run():
            for file in self.sources.hidden_files():
                is_top = file == self.sources.folder / "config.yaml"
                fix = "Add -cn config to use it." if is_top else "Give it another name."
                _warn(f"{file} is not read, since rlpipe has a file of that name. {fix}")

    def run(self) -> tuple[Config, RunFolder]:
        """The run that exp_dir names, or else the latest one, with the overrides on top."""
        if self.exp_dir:
            folder = RunFolder.existing(self.exp_dir)
        elif runs := find_all_runs("outputs"):
            folder = max(runs, key=_last_change)
            print(f"No exp_dir was given, so this is about the latest run: {folder.argument}")
        else:
            raise UserError("There is no run under outputs/. Name one with exp_dir=FOLDER.")
        frozen = folder.config()
        _warn_of_damage(folder)
        same = (f"task={frozen.task.name}", f"robot={frozen.robot.name}")
        overrides = [line for line in self.overrides if line not in same]
        if frozen.render.backend == "none" and not self.names("render"):
            overrides.insert(0, "render.backend=auto")  # that choice was about training
        overrides.insert(0, "checkpoint.load=latest")  # the run's own value was about init_from
        if any(key_of(line) == "task" for line in overrides):
            raise UserError(f"{folder.path} is a run of task={frozen.task.name}. Leave task= out.")
        config = compose(overrides, self.sources, frozen)
        if self.names("eval.episodes", "task.episode_s"):
            require_evaluable(config)
        return config, folder

    def all_runs(self) -> tuple[Path, list[RunFolder]]:
        """exp_dir, and every run at or below it, however damaged."""
        compose(self.trials[0], self.sources)  # for its errors
        place = Path(self.exp_dir or "outputs").expanduser()
        if not (runs := find_all_runs(place)):
            raise UserError(
                f"There is no run in {place}. Name a run or a sweep with exp_dir=FOLDER."
            )
        return place, runs

    def runs(self) -> tuple[Path, list[RunFolder]]:
        """exp_dir, and the readable runs at or below it. Each damaged one gets a warning."""
        place, runs = self.all_runs()
        faults = {run: recovery.why_unreadable(run) for run in runs}
        if all(faults.values()):
            raise UserError("\n".join(map(str, faults.values())))
        for run, fault in faults.items():
            if fault:
                _warn(f"{run.path.name} is left out. {fault}")
            else:
                _warn_of_damage(run)
        return place, [run for run, fault in faults.items() if not fault]

    def shown_config(self) -> str:
        """The text of --cfg job."""
        values = self.training_config().to_dict()
        for part in self.package.split(".") if self.package else []:
            if not isinstance(values, dict) or part not in values:
                raise UserError(f"--package: no section {part}. {suggest(part, values or [])}")
            values = values[part]
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def _warn_of_damage(folder: RunFolder) -> None:
    if note := damage_note(folder):
        _warn(f"{folder.path}: {note}")


def damage_note(folder: RunFolder) -> str | None:
    """What is damaged in a run that can still be read, and the command that repairs it."""
    faults = ", and ".join(recovery.damage(folder).values())
    fix = f"The run's other files stand in; `rlpipe {folder.argument}` repairs and resumes it."
    return f"{faults}. {fix}" if faults else None


def _last_change(folder: RunFolder) -> float:
    return (folder.status_file if folder.status_file.exists() else folder.path).stat().st_mtime


def parse(arguments: list[str]) -> Request:
    """Hydra's flags, and the overrides among them."""
    parser = argparse.ArgumentParser("rlpipe", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("-p", "--package")
    parser.add_argument("--resolve", action="store_true")  # what --cfg shows is always resolved
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("-cn", "--config-name")
    flags = parser.parse_intermixed_args(arguments)
    if flags.multirun and flags.cfg:
        raise UserError("--cfg shows the config of one run. Leave -m out, and give single values.")
    sources = Sources(flags.config_dir, flags.config_name)
    return Request(flags.overrides, sources, flags.multirun, flags.help, flags.cfg, flags.package)


def usage(commands: Mapping[str, str], sources: Sources) -> str:
    """The text of --help."""
    listed = "\n".join(f"  {name:<11}{purpose}" for name, purpose in commands.items())
    groups = "\n".join(f"  {group:<11}{', '.join(sources.options(group))}" for group in GROUPS)
    return f"""\
usage: rlpipe [COMMAND] [key=value ...] [-m] [--cfg job] [--config-dir FOLDER]

Train robot policies with PPO in MuJoCo.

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
