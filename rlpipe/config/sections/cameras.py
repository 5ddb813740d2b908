"""The schema of a depth camera."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from rlpipe.config.sections.base import Section, Share, ordered

DEPTH = "rlpipe.env.observations.depth"  # the observation term
Pixels = Annotated[int, Field(ge=2, le=256)]
Triple = tuple[float, float, float]


class Camera(Section):
    """A depth camera's pose, optics, latency and noise. docs/cameras.md describes the keys."""

    camera: str | None = None  # the name of a camera in the robot's file
    mount: str | None = None
    pos: Triple | None = None
    rpy_deg: Triple | None = None
    fov_deg: Annotated[float, Field(ge=1, le=170)] | None = None
    resolution: tuple[Pixels, Pixels] = (32, 24)
    rate_hz: PositiveFloat = 10
    range_m: Annotated[tuple[NonNegativeFloat, PositiveFloat], AfterValidator(ordered)] = (0, 2)
    latency: Annotated[tuple[Share, Share], AfterValidator(ordered)] = (0, 0)
    noise: Share = 0
    holes: Share = 0
    mount_error_m: NonNegativeFloat = 0
    mount_error_deg: Annotated[float, Field(ge=0, le=45)] = 0

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        given = [key for key in ("mount", "pos", "rpy_deg", "fov_deg") if getattr(self, key)]
        if self.camera and given:
            raise ValueError(
                f"the file's camera has its own place and lens, so set {', '.join(given)} to null"
            )
        if not (self.camera or (self.mount and self.fov_deg)):
            raise ValueError("name a camera of the robot's file, or give mount and fov_deg")
        if self.range_m[0] == self.range_m[1]:
            raise ValueError("range_m is empty")
        return self
