"""The schema of `rlpipe identify`."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from rlpipe.config.sections.base import Listed, Section, ordered


class Identify(Section):
    """The logs to fit or to compare with an export, and the chirp that is written without any."""

    log: Annotated[Annotated[list[str], Field(min_length=1)] | None, Listed]
    joints: Annotated[list[str] | None, Listed]
    export: str | None
    held_out: Annotated[float, Field(ge=0.05, le=0.5)]
    check_gains: bool
    seconds: Annotated[float, Field(ge=5, le=120)]
    rate_hz: Annotated[float, Field(ge=50, le=1000)]
    frequency_hz: Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(ordered)]
    amplitude: PositiveFloat
    max_speed: PositiveFloat
