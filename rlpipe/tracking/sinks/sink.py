"""What a tracker has to offer, and how one is opened by its name."""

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
    """The tracker as a whole is at fault, so it is no use to try it with the next run."""


@dataclass(frozen=True)
class Destination:
    """Where a run is copied to. Only MLflow has a `uri`."""

    sink: SinkName
    experiment: str
    uri: str = ""


class Sink(Protocol):
    """A copy can be repeated, or cut short, at any time, and never logs a step twice."""

    @property
    def max_idle_s(self) -> float:
        """How long the call in progress may sit idle before it counts as stuck."""

    def sync(self, run: RunReport) -> None:
        """Copy whatever the tracker lacks of a run."""

    def close(self) -> None:
        """Finish what is done once for all the runs that were synced."""


def open_sink(destination: Destination) -> Sink:
    """Make the `Sink` of the module `NAME_sink`. Importing a tracker takes seconds."""
    module = importlib.import_module(f"rlpipe.tracking.{MODULES[destination.sink]}")
    return module.open_sink(destination)


def cause_of(error: BaseException) -> str:
    """One line about any of the many ways in which trackers fail, without secrets."""
    return masked((str(error).strip().splitlines() or [type(error).__name__])[0], uri=True)[:300]


def digest(values: object) -> str:
    """A short text by which a sink knows that it has logged these values already."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
