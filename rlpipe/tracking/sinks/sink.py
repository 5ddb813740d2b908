"""The `Sink` protocol that each tracker implements, and opening a tracker by name."""

import hashlib
import importlib
from dataclasses import dataclass
from typing import Protocol

from rlpipe.config.sections.tracking import SinkName
from rlpipe.system.secrets import masked
from rlpipe.tracking.report import RunReport

MODULES = {
    "mlflow": "mlflow.sink",
    "tensorboard": "sinks.tensorboard_sink",
    "wandb": "sinks.wandb_sink",
}
TITLES = {"mlflow": "MLflow", "tensorboard": "TensorBoard", "wandb": "W&B"}


class Unavailable(Exception):
    """The whole tracker is unusable, so the remaining runs need not be tried."""


@dataclass(frozen=True)
class Destination:
    """Where a run is copied to. Only MLflow has a `uri`."""

    sink: SinkName
    experiment: str
    uri: str = ""


class Sink(Protocol):
    """A tracker's writer. A sync may be repeated or interrupted, and never logs a step twice."""

    @property
    def max_idle_s(self) -> float:
        """Seconds that the current call may stay idle before it counts as hung."""

    def sync(self, run: RunReport) -> None:
        """Copy whatever the tracker lacks of a run."""

    def close(self) -> None:
        """Do the work that is needed once after all runs have been synced."""


def open_sink(destination: Destination) -> Sink:
    """Import a tracker's module, which takes seconds, and create its `Sink`."""
    module = importlib.import_module(f"rlpipe.tracking.{MODULES[destination.sink]}")
    return module.open_sink(destination)


def cause_of(error: BaseException) -> str:
    """The first line of an error's message, with secrets masked."""
    return masked((str(error).strip().splitlines() or [type(error).__name__])[0], uri=True)[:300]


def digest(values: object) -> str:
    """A short hash, by which a sink detects values that it has already logged."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
