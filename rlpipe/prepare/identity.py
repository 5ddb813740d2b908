"""Deciding whether two configs are the same trial, and finding the stored runs for a config."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpipe.config.changes import chosen_values, fingerprint, under
from rlpipe.config.inheritance import is_kept, kept_values, with_kept_values
from rlpipe.config.recipes import with_cases
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.prepare.folder import planned
from rlpipe.prepare.linked_files import resolved_paths
from rlpipe.runs import recovery
from rlpipe.runs.folder import Origin, RunFolder

Values = dict[str, Any]


def identity(config: Config) -> Values:
    """The training values by dotted key, normalised so that equivalent configs compare equal.

    Sizes are filled in and paths resolved. `total_steps` is left out: a larger one extends a trial.
    """
    config = sized(config)
    values = chosen_values(config) | {"total_steps": None}
    if (config.physics.engine, config.device) == ("auto", "cpu"):
        values["physics.engine"] = HOST_ENGINE
    return values | resolved_paths(values)


class StoredRuns:
    """The readable runs in some folders, to be looked up by their configs."""

    def __init__(self, paths: Iterable[Path]) -> None:
        runs = [run for run in map(RunFolder, sorted(paths)) if run.holds_run()]
        configs = {run: run.config() for run in runs if not recovery.why_unreadable(run)}
        self.stored = {run: config.to_dict() for run, config in configs.items()}
        self.kept = {run: kept_values(self.stored[run], run.first_format()) for run in configs}
        self.conditions = {run: tuple(c.recipe.conditions) for run, c in configs.items()}
        # A command may leave these keys open, although its run has stored values for them.
        self.inferred = {"physics.engine"} | {
            f"{c.learning.KEY}.{name}" for c in configs.values() for name in c.learning.SIZED
        }
        self.loose = self.inferred.union(*self.kept.values())
        self.runs: dict[str, list[tuple[RunFolder, Values]]] = defaultdict(list)
        for run, config in configs.items():
            digest, loose = self._split(config)
            self.runs[digest].append((run, loose))

    def matching(
        self,
        config: Config,
        origin: Origin,
        free: Mapping[str, Any] | None = None,
        besides: Sequence[RunFolder] = (),
    ) -> Iterator[RunFolder]:
        """The runs that train as `config` would, and that also have the values in `free`."""
        for conditions in dict.fromkeys(self.conditions.values()):
            digest, asked = self._split(with_cases(config, conditions))
            for run, stored in self.runs.get(digest, []):
                if self.conditions[run] != conditions or any(run.path == b.path for b in besides):
                    continue
                if free and any(flatten(self.stored[run]).get(k) != v for k, v in free.items()):
                    continue
                if self._agrees(config, origin.given, run, asked, stored):
                    yield run

    def _split(self, config: Config) -> tuple[str, Values]:
        """A hash of the values that must match exactly, and the loose values, which need not."""
        values = identity(config)
        loose = {key: value for key, value in values.items() if under(key, self.loose)}
        # A key that is null means the same as one that is absent.
        exact = {k: v for k, v in values.items() if k not in loose and v is not None}
        return fingerprint(exact), loose

    def _agrees(
        self, config: Config, given: Collection[str], run: RunFolder, asked: Values, stored: Values
    ) -> bool:
        """Whether each loose value equals the run's, is kept from it, or is inferred the same."""
        kept = self.kept[run]
        keys = [k for k in asked | stored if asked.get(k) != stored.get(k)]
        keys = [key for key in keys if not is_kept(key, kept, given)]
        if not all(key in self.inferred and asked.get(key) in (None, "auto") for key in keys):
            return False
        if not keys:
            return True
        with (
            contextlib.suppress(UserError),
            planned(with_kept_values(config, kept, given), run) as plan,
        ):
            values = chosen_values(plan.config)
            return all(values.get(key) == stored.get(key) for key in keys)
        return False
