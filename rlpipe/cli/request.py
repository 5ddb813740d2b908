"""Hydra's flags and overrides, as a command receives them."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from rlpipe.config.compose import GROUPS, Sources, compose
from rlpipe.config.overrides import expand, key_of, value_of
from rlpipe.config.schema import Config
from rlpipe.errors import UserError, suggest
from rlpipe.runs.folder import RunFolder, find_runs


@dataclass(frozen=True)
class Request:
    typed: list[str]
    sources: Sources
    multirun: bool
    help: bool
    show: str | None
    package: str | None

    @property
    def overrides(self) -> list[str]:
        return expand(self.typed, multirun=False)[0]

    @property
    def exp_dir(self) -> str | None:
        given = expand([text for text in self.typed if key_of(text) == "exp_dir"], False)[0]
        value = value_of(given[-1]) if given else None
        return None if value is None else str(value)

    def names(self, *keys: str) -> bool:
        return any(key_of(text) in keys for text in self.typed)

    def training_config(self) -> Config:
        """A command that names a run but no task or robot starts from that run's own config."""
        folder = RunFolder(self.exp_dir) if self.exp_dir else None
        describes = self.names("task", "robot") or self.sources.name != "config"
        frozen = folder.config() if folder and folder.holds_run() and not describes else None
        return compose(self.overrides, self.sources, frozen)

    def run(self) -> tuple[Config, RunFolder]:
        """The run that exp_dir names, or else the latest one, with the overrides on top."""
        if self.exp_dir:
            folder = RunFolder.existing(self.exp_dir)
        elif runs := find_runs("outputs"):
            folder = max(runs, key=lambda run: run.status_file.stat().st_mtime)
            print(f"No exp_dir was given, so this is about the latest run: {folder.argument}")
        else:
            raise UserError("There is no run under outputs/. Name one with exp_dir=FOLDER.")
        frozen = folder.config()
        same = (f"task={frozen.task.name}", f"robot={frozen.robot.name}")
        overrides = [line for line in self.overrides if line not in same]
        if frozen.render.backend == "none" and not self.names("render"):
            overrides.insert(0, "render.backend=auto")  # that choice was about training
        overrides.insert(0, "checkpoint.load=latest")  # the run's own value was about init_from
        if any(key_of(line) == "task" for line in overrides):
            raise UserError(f"{folder.path} is a run of task={frozen.task.name}. Leave task= out.")
        return compose(overrides, self.sources, frozen), folder

    def runs(self) -> tuple[Path, list[RunFolder]]:
        """Every run at or below exp_dir."""
        compose(expand(self.typed, self.multirun)[0], self.sources)  # for its errors
        place = Path(self.exp_dir or "outputs").expanduser()
        if not (runs := find_runs(place)):
            raise UserError(
                f"There is no run in {place}. Name a run or a sweep with exp_dir=FOLDER."
            )
        return place, runs

    def shown_config(self) -> str:
        values = self.training_config().to_dict()
        for part in self.package.split(".") if self.package else []:
            if not isinstance(values, dict) or part not in values:
                raise UserError(f"--package: no section {part}. {suggest(part, values or [])}")
            values = values[part]
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def parse(arguments: list[str]) -> Request:
    parser = argparse.ArgumentParser("rlpipe", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("-p", "--package")
    parser.add_argument("--resolve", action="store_true")  # what --cfg shows is always resolved
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("-cn", "--config-name", default="config")
    flags = parser.parse_intermixed_args(arguments)
    if flags.multirun and flags.cfg:
        raise UserError("--cfg shows the config of one run. Leave -m out, and give single values.")
    sources = Sources(flags.config_dir, flags.config_name)
    return Request(flags.overrides, sources, flags.multirun, flags.help, flags.cfg, flags.package)


def usage(commands: Mapping[str, str], sources: Sources) -> str:
    listed = "\n".join(f"  {name:<9}{purpose}" for name, purpose in commands.items())
    groups = "\n".join(f"  {group:<9}{', '.join(sources.options(group))}" for group in GROUPS)
    return f"""\
usage: rlpipe [COMMAND] [key=value ...] [-m] [--cfg job] [--config-dir FOLDER]

Train robot policies with PPO in MuJoCo.

Commands:
{listed}

Choices (robot also takes any MuJoCo Menagerie name; debug takes a list):
{groups}

Common keys:
  exp_dir, seed, num_envs, total_steps, init_from, robot.path, ppo.lr, tracking.uri

Flags:
  -m, --multirun           sweep over comma-separated values
  -c, --cfg job            print the whole config and exit; -p SECTION prints a part
  -cd, --config-dir DIR    also look for YAML files in DIR; -cn NAME picks the top one

Examples:
  rlpipe task=walking
  rlpipe task=walking robot=custom robot.path=my_robot.urdf exp_dir=outputs/mine
  rlpipe -m task=cartpole ppo.lr=1e-3,3e-4 seed=0,1,2
  rlpipe exp_dir=outputs/mine debug=nan"""
