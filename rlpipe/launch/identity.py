"""What makes two runs the same trial, and finding the stored runs that a config describes."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpipe.config.changes import fingerprint, training_values, under
from rlpipe.config.inheritance import kept_values, with_kept_values
from rlpipe.config.overrides import ENTITY_PATH, PATH_KEYS
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError
from rlpipe.launch.prepare import planned
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs import recovery
from rlpipe.runs.folder import Origin, RunFolder

Values = dict[str, Any]


def identity(config: Config) -> Values:
    """The training values by dotted key, such that two spellings of one trial are equal.

    Sizes are filled in and paths resolved. `total_steps` is left out: a larger one extends a trial.
    """
    config = sized(config)
    values = training_values(config) | {"total_steps": None}
    if (config.physics.engine, config.device) == ("auto", "cpu"):
        values["physics.engine"] = HOST_ENGINE
    for key, value in values.items():
        if value and (key in PATH_KEYS or ENTITY_PATH.fullmatch(key)):
            values[key] = list(map(resolved, value)) if isinstance(value, list) else resolved(value)
    return values


def resolved(path: object) -> str:
    """A config's path, absolute and without links."""
    return str(Path(str(path)).expanduser().resolve())


class StoredRuns:
    """The readable runs in some folders, to be looked up by their configs."""

    def __init__(self, paths: Iterable[Path]) -> None:
        runs = [run for run in map(RunFolder, sorted(paths)) if run.holds_run()]
        configs = {run: run.config() for run in runs if not recovery.why_unreadable(run)}
        self.formats = {run: run.first_format() for run in configs}
        self.stored = {run: config.to_dict() for run, config in configs.items()}
        # In these keys, a command may differ from the run that it made.
        self.inferred = {"physics.engine"} | {
            f"{c.learning.KEY}.{name}" for c in configs.values() for name in c.learning.SIZED
        }
        self.loose = self.inferred.union(*(self._kept(run, Origin()) for run in configs))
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
        if not self.runs:
            return
        digest, asked = self._split(config)
        for run, stored in self.runs.get(digest, []):
            if any(run.path == other.path for other in besides):
                continue
            if free and any(flatten(self.stored[run]).get(k) != v for k, v in free.items()):
                continue
            kept = self._kept(run, origin)
            keys = [
                k for k in asked | stored if asked.get(k) != stored.get(k) and not under(k, kept)
            ]
            if not all(key in self.inferred and asked.get(key) in (None, "auto") for key in keys):
                continue
            if not keys or self._infers(config, kept, run, {key: stored[key] for key in keys}):
                yield run

    def _kept(self, run: RunFolder, origin: Origin) -> Values:
        return kept_values(self.stored[run], self.formats[run], origin.given)

    def _split(self, config: Config) -> tuple[str, Values]:
        """A digest of the values that must be equal, and the other values."""
        values = identity(config)
        loose = {key: value for key, value in values.items() if under(key, self.loose)}
        # A key that is null means the same as one that is absent.
        exact = {k: v for k, v in values.items() if k not in loose and v is not None}
        return fingerprint(exact), loose

    @staticmethod
    def _infers(config: Config, kept: Values, run: RunFolder, values: Values) -> bool:
        """Whether what the config leaves open comes out as `values`, with the run's model."""
        with contextlib.suppress(UserError), planned(with_kept_values(config, kept), run) as plan:
            return values.items() <= training_values(plan.config).items()
        return False
