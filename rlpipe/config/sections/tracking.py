"""The schema of a run's labels, and of the trackers that it is copied to."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rlpipe.config.sections.base import Section

Name = Annotated[str, Field(min_length=1, max_length=200)] | None
Notes = Annotated[str, Field(max_length=5000)] | None
Tags = dict[str, str] | list[str]
SinkName = Literal["mlflow", "tensorboard", "wandb"]


class Tracking(Section):
    """Which trackers a run is copied to, and where in them."""

    enabled: bool
    sinks: tuple[SinkName, ...]
    uri: str | None
    experiment: Annotated[str, Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _drop_chosen(cls, values: Any) -> Any:
        """Drop `chosen`. conf/ builds `sinks` from that mapping, as Hydra cannot merge lists."""
        if isinstance(values, dict):
            return {key: value for key, value in values.items() if key != "chosen"}
        return values

    @property
    def active(self) -> tuple[SinkName, ...]:
        """The trackers that the run is copied to while it trains."""
        return tuple(dict.fromkeys(self.sinks)) if self.enabled else ()
