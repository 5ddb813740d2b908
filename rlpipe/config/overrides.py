"""Overrides as people type them, made fit for Hydra's grammar."""

import itertools
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rlpipe.errors import UserError

PATH_KEYS = {"exp_dir", "init_from", "incident", "robot.path", "tracking.uri", "task.opponent.run"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> object:
    return OverridesParser.create().parse_override(override).value()


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def expand(typed: list[str], multirun: bool) -> list[list[str]]:
    """One list of overrides per trial: the grid of all the values that were typed."""
    axes = []
    for text in typed:
        if "=" not in text and not text.startswith("~"):
            raise UserError(f"Cannot read '{text}'. Write overrides as key=value, without spaces.")
        if key_of(text).startswith(("hydra.", "hydra/")) and key_of(text) != "hydra.searchpath":
            raise UserError(
                f"{key_of(text)} would have no effect: rlpipe names run folders with exp_dir, and "
                "submits to Slurm with launcher=slurm."
            )
        line = _protect(text, multirun)
        try:
            override = OverridesParser.create().parse_override(line)
            if not override.is_sweep_override():
                axes.append([line])
                continue
            key = override.get_key_element()
            prefix = line[: len(line) - len(line.lstrip("+~"))]
            axes.append([f"{prefix}{key}={value}" for value in override.sweep_string_iterator()])
        except (HydraException, ValueError) as error:
            raise UserError(
                f"Cannot read the override '{text}': {str(error).splitlines()[0]}\n"
                "Quote text that holds special characters, as in \"key='a (b)'\"."
            ) from None
        if not multirun:
            raise UserError(
                f"'{text}' names several values. Add -m to sweep over them, "
                f"or write a list as {key}=[a,b]."
            )
    trials = 1
    for axis in axes:
        trials *= len(axis)
    if not 0 < trials <= 1000:
        raise UserError(f"This sweep has {trials} trials; 1 to 1000 are allowed in one command.")
    return [list(trial) for trial in itertools.product(*axes)]


def _protect(override: str, multirun: bool) -> str:
    key, _, value = override.partition("=")
    if key_of(override) == "debug":  # the grammar would read nan as a number
        return f"{key}=" + re.sub(r"(?<![\w'\"])nan(?![\w'\"])", "'nan'", value)
    if key_of(override) in PATH_KEYS and value != "null" and not value.startswith(("'", '"')):
        paths = value.split(",") if multirun and key != "exp_dir" else [value]
        return f"{key}=" + ",".join(quote(path) for path in paths)
    return override
