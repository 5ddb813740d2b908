"""Parsing a command's Hydra-style flags and overrides."""

import argparse
import contextlib
import logging
from dataclasses import dataclass

from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand, key_of, split_space
from rlpipe.config.schema import Config
from rlpipe.config.sections.search import as_overrides
from rlpipe.config.sources import Sources
from rlpipe.errors import UserError
from rlpipe.prepare.base_config import last_value, training_config
from rlpipe.runs.folder import RunFolder

log = logging.getLogger(__name__)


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
        """The overrides of a command that takes a single run, quoted for Hydra."""
        return expand(self.typed, False, self.sources)[0]

    @property
    def trials(self) -> list[list[str]]:
        """The overrides of each trial. Without -m there is one trial."""
        if not self.searches:
            return expand(self.typed, self.multirun, self.sources)
        fixed, space = split_space(self.typed, self.sources)
        return [fixed + as_overrides(space, {key: axis.at(0.5) for key, axis in space.items()})]

    @property
    def searches(self) -> bool:
        """Whether the command asks for an Optuna study. `trials` is then one point of it."""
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
        """The config to train with. With a run but no task or robot, it starts from the run's."""
        return training_config(self.overrides, self.sources)[0]

    def warn_of_hidden_files(self) -> None:
        """Warn of the files in --config-dir that have no effect."""
        if self.sources.folder and not RunFolder(self.sources.folder).holds_run():
            for file in self.sources.hidden_files():
                is_top = file == self.sources.folder / "config.yaml"
                fix = "Add -cn config to use it." if is_top else "Give it another name."
                cause = "since rlpipe has a file of that name"
                log.warning(f"Warning: {file} is not read, {cause}. {fix}")


def parse(arguments: list[str]) -> Request:
    """Parse a command's arguments into Hydra's flags and the overrides."""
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
    if flags.package and not flags.cfg:
        raise UserError("--package selects a section for --cfg to show. Add --cfg job.")
    sources = Sources(flags.config_dir, flags.config_name)
    return Request(flags.overrides, sources, flags.multirun, flags.help, flags.cfg, flags.package)
