"""The base classes and field types that all sections of the schema share."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from rlpipe.system.secrets import reveal

OPTIONAL, SOURCE = "_optional_", "_source_"


class Link(NamedTuple):
    """A config key that names another run, and the folder that it names."""

    key: str
    path: str


def ordered(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """Refuse a range whose ends are swapped."""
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
Mirror = Literal[
    "same", "negate", "vector", "axial", "planar", "joints", "feet", "scan", "gait", "commands"
]
Direction = Literal["maximize", "minimize"]
Layers = Annotated[list[PositiveInt], Field(min_length=1)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
NoNulls = BeforeValidator(_drop_nulls)


class Section(BaseModel):
    """A part of the config: immutable, finite, and without unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_bool_as_number(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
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
        """The function's keyword arguments, with references to secrets resolved."""
        return reveal(self.stored_params, self.target)

    @property
    def stored_params(self) -> dict[str, Any]:
        """The keyword arguments as a run folder holds them."""
        return {
            key: value
            for key, value in (self.model_extra or {}).items()
            if key not in (OPTIONAL, SOURCE)
        }

    @property
    def source(self) -> str | None:
        """The stored source code of a `_target_` that was defined in `__main__`."""
        return (self.model_extra or {}).get(SOURCE)

    @property
    def optional(self) -> list[str]:
        """The arguments that are passed only if the function takes them."""
        return (self.model_extra or {}).get(OPTIONAL, [])

    @model_validator(mode="after")
    def _optional_lists_names(self) -> Self:
        if not (isinstance(self.optional, list) and all(isinstance(n, str) for n in self.optional)):
            raise ValueError(f"{OPTIONAL} is a list of the names of arguments")
        return self


class Size(Section):
    """The default environment count, step budget and network widths for one kind of device."""

    num_envs: PositiveInt
    total_steps: PositiveInt
    layers: Layers
    rollout_steps: PositiveInt

    def defaults(self) -> dict[str, Any]:
        """The defaults by dotted key, other than `num_envs`, `total_steps` and `rollout_steps`."""
        return dict.fromkeys(("network.actor_layers", "network.critic_layers"), self.layers)
