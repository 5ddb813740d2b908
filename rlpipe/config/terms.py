"""The schema of a task: its terms, each a function with parameters."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)


def _ordered(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    if pair[0] > pair[1]:
        raise ValueError("write the range as [low, high]")
    return pair


def _drop_nulls(terms: Any) -> Any:
    if isinstance(terms, dict):
        return {name: term for name, term in terms.items() if term is not None}
    return terms


def _took_bool_for_number(given: Any, parsed: Any) -> bool:
    if isinstance(given, dict) and isinstance(parsed, dict):
        return any(_took_bool_for_number(item, parsed.get(key)) for key, item in given.items())
    if isinstance(given, list | tuple) and isinstance(parsed, list | tuple):
        return any(map(_took_bool_for_number, given, parsed))
    return isinstance(given, bool) and type(parsed) in (int, float)


Share = Annotated[float, Field(ge=0, le=1)]
# A term's name becomes a metric's key and an ONNX input, which allow few characters.
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Mirror = Literal["same", "negate", "vector", "axial", "planar", "joints", "feet", "scan"]
NoNulls = BeforeValidator(_drop_nulls)


class Section(BaseModel):
    """A part of the config: immutable, finite, and without unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_no_number(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        parsed = parse(given)
        if _took_bool_for_number(given, parsed):
            raise ValueError("should be a number, not true or false")
        return parsed


class Term(Section):
    """A function named by `_target_`. Keys that the schema does not know are its arguments."""

    model_config = ConfigDict(extra="allow")
    target: str = Field(alias="_target_")

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ObservationTerm(Term):
    noise: NonNegativeFloat = 0
    history: Annotated[int, Field(ge=1, le=100)] = 1
    delay: Annotated[tuple[NonNegativeInt, NonNegativeInt], AfterValidator(_ordered)] = (0, 0)
    mirror: Mirror | None = None


class RewardTerm(Term):
    weight: float


class TerminationTerm(Term):
    time_out: bool = False


class CommandTerm(Term):
    every_s: PositiveFloat | None = None


class EventTerm(Term):
    mode: Literal["startup", "reset", "interval", "step"]
    every_s: PositiveFloat | None = None

    @model_validator(mode="after")
    def _interval_has_a_period(self) -> Self:
        if (self.mode == "interval") != (self.every_s is not None):
            raise ValueError("set every_s if, and only if, mode is interval")
        return self


class MarkerTerm(Term):
    rgba: tuple[Share, Share, Share, Share] = (1, 0.3, 0.1, 1)
    size: PositiveFloat = 0.015


class CurriculumTerm(Term):
    key: str
    start: float | list[float]
    end: float | list[float]


class Observations(Section):
    actor: Annotated[dict[Name, ObservationTerm], NoNulls, Field(min_length=1)]
    critic: Annotated[dict[Name, ObservationTerm], NoNulls]


class Actuation(Section):
    latency: Annotated[tuple[Share, Share], AfterValidator(_ordered)]
    drop_share: Share
    encoder_bias: NonNegativeFloat


class Opponent(Section):
    kind: Literal["shared", "scripted", "run", "league"]
    script: Term
    run: str | None
    league_size: PositiveInt
    scripted_share: Annotated[float, Field(ge=0, lt=1)]
    promote_at: Share
    promote_every: PositiveInt
    win: str

    @model_validator(mode="after")
    def _run_is_named(self) -> Self:
        if self.kind == "run" and self.run is None:
            raise ValueError("kind=run needs task.opponent.run=FOLDER")
        return self


class Task(Section):
    name: str
    body: Literal["legged", "arm", "plain"]
    control_dt: PositiveFloat
    episode_s: PositiveFloat
    action_clip: PositiveFloat
    actuation: Actuation
    opponent: Opponent | None
    commands: Annotated[dict[Name, CommandTerm], NoNulls]
    observations: Observations
    rewards: Annotated[dict[Name, RewardTerm], NoNulls, Field(min_length=1)]
    terminations: Annotated[dict[Name, TerminationTerm], NoNulls]
    events: Annotated[dict[Name, EventTerm], NoNulls]
    metrics: Annotated[dict[Name, Term], NoNulls]
    markers: Annotated[dict[Name, MarkerTerm], NoNulls]
    curriculum: Annotated[dict[Name, CurriculumTerm], NoNulls]

    def steps(self, seconds: float) -> int:
        """The number of control steps in a span of time, at least one."""
        return max(1, round(seconds / self.control_dt))

    @model_validator(mode="after")
    def _episode_fits_the_clock(self) -> Self:
        if not 1 <= self.episode_s / self.control_dt < 2**30:
            raise ValueError("episode_s must span between 1 and 2^30 steps of control_dt")
        return self
